"""Logs of torch.compile: the samples, and made-up records."""

import hashlib
import json
import re

from shared_data import shared_data


def public(name=""):
    return shared_data("torch-trace/public") / name


def current(name=""):
    return shared_data("torch-trace/torch-2.13") / name


def record(kind, metadata, payload=None, frame=0, **context):
    envelope = {kind: metadata, **context}
    if frame is not None:
        envelope |= {"frame_id": frame, "frame_compile_id": 0, "attempt": 0}
    lines = []
    if payload is not None:
        envelope["has_payload"] = hashlib.md5(payload.encode()).hexdigest()
        lines = ["\t" + line for line in payload.split("\n")]
    header = f"V1226 10:00:00.000001 77 torch/_dynamo/x.py:5] {json.dumps(envelope)}"
    return "".join(line + "\n" for line in [header, *lines])


def artifact(name, payload, encoding="string", **context):
    return record("artifact", {"name": name, "encoding": encoding}, payload, **context)


def without_environment(log):
    """The bytes of a log whose variables have values of one line, as optape hands them on."""

    def md5(payload):
        return hashlib.md5(payload[1:-1].replace(b"\n\t", b"\n")).hexdigest().encode()

    def rewrite(found):
        header, payload = found.groups()
        comment = rb"\t# \1 was set; optape leaves its value out"
        changed = re.sub(rb"\tos\.environ\['(\w+)'\] = '(?![01]').*'", comment, payload)
        return header.replace(md5(payload), md5(changed)) + changed

    return re.sub(rb"(?m)^([^\t].*\n)((?:\t.*\n)+)", rewrite, log.read_bytes())


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def read_json(path):
    return json.loads(path.read_text())


class Report:
    """What `optape report LOG --json` printed and wrote."""

    def __init__(self, workspace, log, *flags, folder="ours"):
        self.folder = workspace.folder / folder
        self.run = workspace.optape("report", log, "-o", folder, "--overwrite", "--json", *flags)
        assert self.run.status == 0, self.run.stderr
        self.trace = self.run.json["trace"]
        self.files = files_in(self.folder)

    def has(self, *prefixes):
        return all(any(name.startswith(prefix) for name in self.files) for prefix in prefixes)

    def text(self, name="index.html"):
        return (self.folder / name).read_text()

    def json(self, name):
        return read_json(self.folder / name)

    def envelopes(self):
        return [json.loads(line) for line in self.text("raw.jsonl").splitlines()]

    def findings(self, kind):
        found = [finding for finding in self.trace["findings"] if finding["kind"] == kind]
        return sorted(found, key=lambda finding: (finding["line"], finding["compile_ids"]))
