"""AWS KMS on loopback: ministack's handler behind a small server that can be slowed and made to fail.

with Kms() as kms:
    kms.environment             # all that a process needs, and nothing that could lead it to AWS
    kms.fail["Sign"] = 400, "ThrottlingException"
"""

import asyncio
import collections
import json
import os
import re
import socket
import threading

from ministack.services import kms as service

REGION = "us-east-1"
FLAG = "--kms", f"aws:{REGION}"


class Kms:
    def __init__(self, latency=0.0):
        self.latency = latency
        self.calls = collections.Counter()
        self.requests = {}  # the last of each action
        self.fail = {}  # by action, or "*": a status and an error's name; or None, to hang up
        self.lag = {}  # by action: the errors that calls about a new key get first, one each
        self.expired = set()  # access key ids
        self.imported = set()  # ARNs
        self.gather = None  # an asyncio.Barrier that every Sign waits at
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._listener.getsockname()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._saved = dict(os.environ)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(self.environment)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        os.environ.clear()
        os.environ.update(self._saved)

    def admin(self, action, **request):
        """A call by the account's administrator, which meets no fault and is not counted."""
        status, body = asyncio.run_coroutine_threadsafe(self.handle(action, json.dumps(request)), self._loop).result()
        assert status == 200, body
        return json.loads(body)

    def new_key(self, spec="ECC_SECG_P256K1"):
        return self.admin("CreateKey", KeySpec=spec, KeyUsage="SIGN_VERIFY")["KeyMetadata"]["Arn"]

    def _run(self):
        async def serve():
            server = await asyncio.start_server(self._serve, sock=self._listener, backlog=256)
            await self._stop.wait()
            server.close()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    async def _serve(self, reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                body = await reader.readexactly(int(re.search(r"(?i)content-length: (\d+)", head)[1]))
                if (answer := await self._answer(head, body)) is None:
                    return
                writer.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (answer[0], len(answer[1]), answer[1]))
        except (asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            return
        finally:
            writer.close()

    async def _answer(self, head, body):
        action = re.search(r"TrentService\.(\w+)", head)[1]
        self.calls[action] += 1
        self.requests[action] = json.loads(body)
        await asyncio.sleep(self.latency)
        if self.gather and action == "Sign":
            await self.gather.wait()
        fault = self.fail.get(action, self.fail.get("*", ()))
        if self.lag.get(action) and b"arn:" in body:
            fault = 400, self.lag[action].pop()
        if re.search(r"Credential=(\w+)", head)[1] in self.expired:
            fault = 400, "ExpiredTokenException"
        if fault != ():
            return fault and (fault[0], json.dumps({"__type": fault[1], "message": "account 123456789012"}).encode())
        status, answer = await self.handle(action, body)
        if action == "DescribeKey" and any(arn.encode() in answer for arn in self.imported):
            answer = answer.replace(b'"AWS_KMS"', b'"EXTERNAL"')  # ministack imports no material
        return status, answer

    async def handle(self, action, body):
        headers = {"x-amz-target": f"TrentService.{action}"}
        status, _, answer = await service.handle_request("POST", "/", headers, body, {})
        return status, answer
