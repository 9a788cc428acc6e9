"""Carries what a command did to a model into production: to what serves it, and to its webhook."""

import os

from textmill.config.cluster import Cluster
from textmill.jobs.records import Rollout
from textmill.pipelines.cluster.addresses import is_only_in_cluster, open_store
from textmill.runtime.errors import TextmillError
from textmill.steps.notify import deliver_waiting
from textmill.store.entries import Store
from textmill.tracking.aliases import AliasManager
from textmill.tracking.outbox import Outbox
from textmill.tracking.registry import Registry
from textmill.tracking.webhook import Webhook


class Production:
    """What follows one registered model. Without a profile, that is only the webhook of this process's variables."""

    def __init__(self, registry: Registry, name: str, profile: Cluster | None) -> None:
        self._registry = registry
        self._name = name
        self._profile = profile
        self._deployer = None
        if profile and profile.deploy and name in profile.deploy.models:
            # These load Kubernetes' client, which a command without a profile doesn't need.
            from textmill.deploy.deployer import Deployer
            from textmill.pipelines.cluster.kubeconfig import kubernetes_api, profile_namespace

            api = kubernetes_api(profile)
            self._deployer = Deployer(api, profile_namespace(profile), profile.deploy, registry, name)

    def follow_champion(self) -> Rollout | None:
        """Deploy the champion if the profile says how, post the waiting events, and return the rollout."""
        if self._deployer:
            self._deployer.point_at_champion()  # first, so that no rollback waits for a slow webhook
        self.post_events()
        rollout = self._deployer.wait() if self._deployer else None
        if rollout is None or rollout.ready:
            AliasManager(self._registry, self._name).end_rollback()
        return rollout

    def rollout(self) -> Rollout | None:
        """Return whether the champion is being served now, or None if the profile doesn't deploy the model."""
        return self._deployer.look() if self._deployer else None

    def post_events(self) -> None:
        """Post the model's waiting events, or without a webhook drop them."""
        outbox = Outbox(self._registry, self._name)
        if self._profile and self._profile.webhook_secret:
            outbox.expect_webhook()
        AliasManager(self._registry, self._name).complete_unfinished_move()
        waiting = outbox.waiting().values()
        webhook = (self._webhook_in_secret() if waiting else None) or Webhook.named_by(os.environ)
        store = self._store() if webhook and any(event.job for event in waiting) else None
        deliver_waiting(self._registry, self._name, webhook, store)

    def _webhook_in_secret(self) -> Webhook | None:
        """Return the webhook of the profile's Secret, if the kubeconfig may read that and this machine can reach it."""
        profile = self._profile
        if not (profile and profile.webhook_secret):
            return None
        from textmill.pipelines.cluster.kubeconfig import open_namespace, profile_namespace

        namespace = open_namespace(profile, profile_namespace(profile))
        webhook = Webhook.named_by(namespace.secret(profile.webhook_secret)) if namespace else None
        return None if webhook is None or is_only_in_cluster(webhook.url, profile) else webhook

    def _store(self) -> Store | None:
        try:
            if self._profile:
                return open_store(self._profile, create=False)
            return Store.open(self._registry.environment.store, create=False)
        except TextmillError:
            return None  # it only adds the job's result to an event
