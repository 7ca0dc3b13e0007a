"""One boto3 client with its credentials, and a short way for the one call that is made for every payment."""

import base64
import contextlib
import json
import socket

import boto3
import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from hardware.kms.spec import KmsSpec

_HEADERS = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": "TrentService.Sign"}
SIGNING = {"MessageType": "DIGEST", "SigningAlgorithm": "ECDSA_SHA_256"}


class Connection:
    def __init__(self, spec: KmsSpec, attempts: int) -> None:
        timeout = spec.deadline / 7  # three attempts, each of which connects and reads, end within the deadline
        core = botocore.session.get_session()
        session = boto3.Session(botocore_session=core)
        config = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"mode": "standard", "total_max_attempts": attempts},
            max_pool_connections=spec.THREADS,
        )
        self.client = session.client("kms", region_name=spec.region, config=config)
        self._credentials = session.get_credentials()
        self._region, self._url = spec.region, self.client.meta.endpoint_url
        self._http = URLLib3Session(
            verify=core.get_config_variable("ca_bundle") or True,
            proxies=get_environ_proxies(self._url),
            timeout=timeout,
            max_pool_connections=spec.THREADS,
            # As the client has. Without it, the body waits 40 ms for the headers to be acknowledged.
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )

    def try_signing(self, key: str, digest: bytes) -> bytes | None:
        """Skips the client's layers, which cost more than the request. After None, `client` retries or says why."""
        body = json.dumps({"KeyId": key, "Message": base64.b64encode(digest).decode(), **SIGNING})
        request = AWSRequest("POST", self._url, _HEADERS, body.encode())
        with contextlib.suppress(BotoCoreError, KeyError, ValueError):
            SigV4Auth(self._credentials and self._credentials.get_frozen_credentials(), "kms", self._region).add_auth(
                request
            )
            if (answer := self._http.send(request.prepare())).status_code == 200:
                return base64.b64decode(json.loads(answer.content)["Signature"])
        return None
