"""Instruction tuning: a decoder learns the assistant's turns of chats."""
