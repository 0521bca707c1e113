"""A stand-in for the Hugging Face hub, on loopback. It has one dataset repository, which the real client works on."""

import base64
import hashlib
import http.server
import json
import re
import socket
import threading
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "team/shared"
_LARGE = 2000
"""A file of more bytes goes through LFS."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def _route(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        routes = {
            f"/api/datasets/{REPOSITORY}(?:/revision/main)?": lambda: self._reply({"id": REPOSITORY, "sha": "0" * 40}),
            f"/api/datasets/{REPOSITORY}/tree/main/?(.*)": self._tree,
            f"/api/datasets/{REPOSITORY}/preupload/main": self._preupload,
            f"/api/datasets/{REPOSITORY}/commit/main": self._commit,
            f"/datasets/{REPOSITORY}.git/info/lfs/objects/batch": self._batch,
            f"/datasets/{REPOSITORY}/resolve/main/(.+)": self._download,
            "/lfs/(.+)": self._upload,
        }
        if self.command != "GET" and not self.server.is_writable:
            return self._reply({"error": "Forbidden: this token cannot write"}, 403)
        for pattern, answer in routes.items():
            if match := re.fullmatch(pattern, path):
                return answer(*match.groups())
        return self._reply({"error": "Repository not found"}, 404, X_Error_Code="RepoNotFound")

    do_GET = do_POST = do_PUT = _route

    def _entry(self, name):
        if name not in self.server.files:
            return {"type": "directory", "path": name, "oid": "0" * 40}
        content = self.server.files[name]
        entry = {"type": "file", "path": name, "size": len(content)}
        if len(content) <= _LARGE:
            return entry | {"oid": hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()}
        large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return entry | {"oid": "1" * 40, "lfs": large}

    def _tree(self, folder):
        is_recursive = parse_qs(urlsplit(self.path).query)["recursive"][0].lower() == "true"
        paths = {path for name in self.server.files for path in (PurePosixPath(name), *PurePosixPath(name).parents)}
        depth = None if is_recursive else 1
        listed = sorted(str(path) for path in paths if PurePosixPath(folder) in path.parents[:depth])
        if folder and not listed:
            return self._reply({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound")
        return self._reply(list(map(self._entry, listed)))

    def _preupload(self):
        modes = [
            {"path": file["path"], "uploadMode": "lfs" if file["size"] > _LARGE else "regular", "shouldIgnore": False}
            for file in json.loads(self.body)["files"]
        ]
        self._reply({"files": modes})

    def _batch(self):
        objects = [
            wanted | {"actions": {"upload": {"href": f"{self.server.endpoint}/lfs/{wanted['oid']}"}}}
            for wanted in json.loads(self.body)["objects"]
        ]
        self._reply({"transfer": "basic", "objects": objects})

    def _upload(self, sha256):
        self.server.large[sha256] = self.body
        self._reply(b"")

    def _commit(self):
        _header, *changes = map(json.loads, self.body.splitlines())
        for change in changes:
            kind, file = change["key"], change["value"]
            if kind == "deletedFile":
                del self.server.files[file["path"]]
            elif kind == "lfsFile":
                self.server.files[file["path"]] = self.server.large[file["oid"]]
            else:
                self.server.files[file["path"]] = base64.b64decode(file["content"])
        self.server.commits.append([change["value"]["path"] for change in changes])
        self.server.after_commit()
        oid = f"{len(self.server.commits):040}"
        self._reply({"commitUrl": f"{self.server.endpoint}/datasets/{REPOSITORY}/commit/{oid}", "commitOid": oid})

    def _download(self, name):
        self.server.downloads.append(name)
        first, last = map(int, re.findall("[0-9]+", self.headers["Range"]))
        self._reply(self.server.files[name][first : last + 1], 206)


def _only_loopback(resolve, host, *arguments, **options):
    assert host == "127.0.0.1", f"the client went past the stand-in, to {host}"
    return resolve(host, *arguments, **options)


@contextmanager
def standing_in(monkeypatch):
    """Point the hub's client at a stand-in, with a dummy token. It records its `commits` and `downloads`."""
    from huggingface_hub import close_session, constants

    close_session()  # which may hold a connection to the real hub
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.endpoint, server.url = f"http://127.0.0.1:{server.server_port}", f"hf://datasets/{REPOSITORY}"
        server.files, server.large, server.commits, server.downloads = {}, {}, [], []
        server.is_writable, server.after_commit = True, lambda: None
        monkeypatch.setattr(socket, "getaddrinfo", partial(_only_loopback, socket.getaddrinfo))
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", server.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)  # large files then go by LFS
        monkeypatch.setenv("HF_TOKEN", "dummy")
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
