version: v2
lint:
  use: [STANDARD]
  # The service is called Signer, not SignerService.
  except: [SERVICE_SUFFIX]
