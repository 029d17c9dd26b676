# Spindle's default configuration; docs/operating.md describes every key.
# To change it, copy it to $CODEX_HOME/spindle/config.yaml. A key that your file
# leaves out keeps its value from here, but your `plugins` is the whole list.

listen: ["stdio://"]

# Also set by the --ws-* flags. A ws:// address that is not loopback needs a mode.
ws_auth:
  mode: "" # capability-token or signed-bearer-token
  token_file: ""
  token_sha256: ""
  shared_secret_file: ""
  issuer: ""
  audience: ""
  max_clock_skew_seconds: 30

log:
  level: warn
  format: text

# See docs/observability.md.
tracing:
  endpoint: "" # an OTLP/HTTP collector, such as http://127.0.0.1:4318
  headers_file: "" # `Name: value` lines to send to it
metrics: false # serve /metrics on each listener, under its auth

limits:
  message_bytes: 134217728 # one message from a client
  open_requests: 1024 # for each connection; beyond it the host reads more slowly
  backlog_bytes: 67108864 # unread output at which a socket client is dropped
  stall_timeout: 30s # a socket client that takes no output for so long is dropped
  start_timeout: 10s # a plugin that is not ready by then has failed
  hang_timeout: 10s # a plugin that answers no ping for so long is replaced
  drain_timeout: 10m # how long SIGTERM waits for running turns on a listener

plugins:
  thread: {bundled: thread, start: eager}
  turn: {bundled: turn, start: eager}
  config: {bundled: config, start: eager}
  account: {bundled: account, start: eager}
  extension: {bundled: extension, start: eager}
  exec: {bundled: exec}
  fs: {bundled: fs}
  mcp: {bundled: mcp}
  feedback: {bundled: feedback}
