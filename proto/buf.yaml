version: v2
lint:
  use: [STANDARD]
  # StepSize and its unary twin share their messages.
  except: [RPC_REQUEST_RESPONSE_UNIQUE, RPC_REQUEST_STANDARD_NAME, RPC_RESPONSE_STANDARD_NAME]
