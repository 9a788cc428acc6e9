import io
import zipfile
from xml.sax.saxutils import escape

import pytest

from textmill.data.reading import ReadOptions, read_table


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def read(save):
    return lambda name, content, **options: read_table(save(name, content), ReadOptions(**options))


@pytest.fixture
def rows():
    return lambda table: list(zip(*(column.to_pylist() for column in table.cells.columns), strict=True))


@pytest.fixture
def zipped():
    def pack(files):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return packed.getvalue()

    return pack


@pytest.fixture
def workbook(zipped):
    """Builds the smallest xlsx that holds the given sheets."""

    def cell(value, reference):
        if isinstance(value, str):
            text = f'<t xml:space="preserve">{escape(value)}</t>'
            return f'<c r="{reference}" t="inlineStr"><is>{text}</is></c>'
        return f'<c r="{reference}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'

    def build(**sheets):
        base = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        files, listed, links = {}, "", ""
        for number, (name, grid) in enumerate(sheets.items(), 1):
            body = ""
            for line, row in enumerate(grid, 1):
                cells = (cell(v, f"{chr(65 + i)}{line}") for i, v in enumerate(row) if v is not None)
                body += f'<row r="{line}">{"".join(cells)}</row>'
            files[f"xl/worksheets/{number}.xml"] = f"<worksheet><sheetData>{body}</sheetData></worksheet>"
            listed += f'<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>'
            links += f'<Relationship Id="r{number}" Type="{base}/worksheet" Target="worksheets/{number}.xml"/>'
        files["xl/workbook.xml"] = f'<workbook xmlns:r="{base}"><sheets>{listed}</sheets></workbook>'
        files["xl/_rels/workbook.xml.rels"] = f"<Relationships>{links}</Relationships>"
        root = f'<Relationship Id="r" Type="{base}/officeDocument" Target="xl/workbook.xml"/>'
        files["_rels/.rels"] = f"<Relationships>{root}</Relationships>"
        return zipped(files)

    return build
