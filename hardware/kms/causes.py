"""Turns boto3's errors into causes with a fix. Agents read them, so none quotes AWS's text, which names the account."""

from botocore import exceptions

from hardware.errors import DeviceError, KeyNotReady, Misconfigured, Unavailable


class Throttled(DeviceError):
    """KMS is well, and other requests get through."""


class Forbidden(DeviceError):
    """AWS knows the credentials, and its policies say no."""


class BadCredentials(Unavailable):
    """They are looked up afresh for the next request."""


_THROTTLED = ("ThrottlingException", "Throttling", "TooManyRequestsException", "RequestLimitExceeded", "429")
_UNKNOWN = ("UnrecognizedClientException", "InvalidClientTokenId", "InvalidSignatureException", "IncompleteSignature")
_NO_CREDENTIALS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.TokenRetrievalError,
    exceptions.SSOError,
    RuntimeError,  # botocore's error for credentials that are still expired after a refresh
)


def cause(error: Exception, action: str) -> DeviceError:
    """`action` is the name of the KMS call that failed, such as Sign."""
    name = type(error).__name__
    if isinstance(error, exceptions.ClientError):
        return _refusal(error, action)
    if isinstance(error, _NO_CREDENTIALS):
        return BadCredentials(f"no usable AWS credentials were found ({name}). Give the signer a role, or renew them")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return Unavailable(f"AWS KMS cannot be reached ({name}). Check the network, the region and AWS's status")
    return Misconfigured(f"boto3 cannot call AWS KMS: {error}. Check the AWS_ variables and AWS's configuration file")


def _refusal(error: exceptions.ClientError, action: str) -> DeviceError:
    code = str(error.response.get("Error", {}).get("Code"))[:64]
    if error.operation_name != action:  # such as AssumeRole
        return BadCredentials(f"AWS gave the signer no credentials ({code}). Check its role and that role's trust")
    if code in _THROTTLED:
        return Throttled("AWS KMS is throttling this account. Try again, or have its request quota raised")
    if code.startswith("ExpiredToken"):
        return BadCredentials("the signer's AWS credentials have expired. Renew them")
    if code in _UNKNOWN:
        return BadCredentials(f"AWS does not accept the signer's credentials ({code}). Check them, and the clock")
    if code.startswith("AccessDenied"):
        return Forbidden(f"AWS does not allow the signer kms:{action}. Check the key's policy and the role's")
    if code == "NotFoundException":
        return KeyNotReady("AWS KMS has no such key. It was deleted, or is in another account or region")
    if code == "DisabledException":
        return unusable("Disabled")
    if code == "KMSInvalidStateException":
        return unusable("pending deletion, or lacks its material")
    if code == "LimitExceededException":
        return DeviceError("the account has as many KMS keys as its quota allows. Have it raised, or share wallets")
    if code == "MalformedPolicyDocumentException":
        return DeviceError("AWS KMS does not accept the kms_key_policy file. Check its JSON and that its roles exist")
    if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
        return Unavailable(f"AWS KMS is failing ({code}). Try again, and check AWS's status")
    return DeviceError(f"AWS KMS refused {action} ({code}). CloudTrail has its reason")


def unusable(state: str) -> DeviceError:
    if state == "Disabled":
        return DeviceError("the key is disabled in AWS KMS. Enable it there")
    return KeyNotReady(f"the key in AWS KMS is {state}. Cancel its deletion or import it again, then enable it")
