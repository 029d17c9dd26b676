version: "2"
run:
  build-tags: [postgres, interop]
  timeout: 10m
  allow-parallel-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, forbidigo, gocognit, intrange, lll, misspell, nolintlint, rowserrcheck, unconvert, usestdlibvars]
  settings:
    gocognit:
      min-complexity: 30
    lll:
      line-length: 140
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      forbid:
        - pattern: ^(t|b|f)\.Skip
          msg: a test that cannot run fails, and says what it needs
    errcheck:
      exclude-functions: [spindle/sdk/sdktest.CallError, spindle/sdk/sdktest.CallErrorKind, "(*spindle/sdk/sdktest.Conn).CallJSON",
        "(*spindle/sdk/sdktest.Conn).CallJSONError", "(*spindle/sdk/sdktest.Conn).CallJSONErrorKind", fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    depguard:
      rules:
        json:
          deny:
            - {pkg: encoding/json$, desc: use protocol.Marshal and protocol.Unmarshal}
        core:
          files: ["**/core/**"]
          deny:
            - {pkg: spindle/plugins, desc: the host knows no plugin}
            - {pkg: spindle/sdk/services, desc: the host knows no threads or models}
        sdk:
          files: ["**/sdk/**", "**/internal/**", "**/examples/**", "!**/core/**"]
          deny:
            - {pkg: spindle/core, desc: imports run from cmd to core and plugins to sdk}
            - {pkg: spindle/plugins, desc: imports run from cmd to core and plugins to sdk}
        internal:
          files: ["**/internal/**", "!**/core/**"]
          deny:
            - {pkg: spindle/sdk, desc: sdk imports internal}
        examples:
          files: ["**/examples/**", "!$test"]
          deny:
            - {pkg: spindle/internal, desc: an example imports only the SDK}
        thread:
          files: ["**/plugins/thread/**"]
          list-mode: lax
          allow: [spindle/plugins/thread]
          deny: &isolated
            - {pkg: spindle/core, desc: a plugin reaches the host only through the SDK}
            - {pkg: spindle/sdk/control, desc: a plugin reaches the host only through the SDK}
            - {pkg: spindle/plugins, desc: plugins reach each other only through sdk/services}
        turn:
          files: ["**/plugins/turn/**"]
          list-mode: lax
          allow: [spindle/plugins/turn]
          deny: *isolated
        exec:
          files: ["**/plugins/exec/**"]
          list-mode: lax
          allow: [spindle/plugins/exec]
          deny: *isolated
        fs:
          files: ["**/plugins/fs/**"]
          list-mode: lax
          allow: [spindle/plugins/fs]
          deny: *isolated
        mcp:
          files: ["**/plugins/mcp/**"]
          list-mode: lax
          allow: [spindle/plugins/mcp]
          deny: *isolated
        account:
          files: ["**/plugins/account/**"]
          list-mode: lax
          allow: [spindle/plugins/account]
          deny: *isolated
        config:
          files: ["**/plugins/config/**"]
          list-mode: lax
          allow: [spindle/plugins/config]
          deny: *isolated
        extension:
          files: ["**/plugins/extension/**"]
          list-mode: lax
          allow: [spindle/plugins/extension]
          deny: *isolated
        feedback:
          files: ["**/plugins/feedback/**"]
          list-mode: lax
          allow: [spindle/plugins/feedback]
          deny: *isolated
        # The packages of its own plugin, or of core, that each package may import.
        turn-approval:
          files: ["**/plugins/turn/approval/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/intercept$, spindle/plugins/turn/journal$, spindle/plugins/turn/rules$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-history:
          files: ["**/plugins/turn/history/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-intercept:
          files: ["**/plugins/turn/intercept/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/journal$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-journal:
          files: ["**/plugins/turn/journal/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-loop:
          files: ["**/plugins/turn/loop/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/intercept$, spindle/plugins/turn/journal$, spindle/plugins/turn/model$, spindle/plugins/turn/prompt$, spindle/plugins/turn/tool$, spindle/plugins/turn/truncate$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-media:
          files: ["**/plugins/turn/media/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-model:
          files: ["**/plugins/turn/model/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/model/schema$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-model-schema:
          files: ["**/plugins/turn/model/schema/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-model-providertest:
          files: ["**/plugins/turn/model/providertest/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-model-anthropic:
          files: ["**/plugins/turn/model/anthropic/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/model$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-model-chat:
          files: ["**/plugins/turn/model/chat/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/model$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-model-responses:
          files: ["**/plugins/turn/model/responses/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/model$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-prompt:
          files: ["**/plugins/turn/prompt/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/media$, spindle/plugins/turn/rules$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-realtime:
          files: ["**/plugins/turn/realtime/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$, spindle/plugins/turn/model$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-rules:
          files: ["**/plugins/turn/rules/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-session:
          files: ["**/plugins/turn/session/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/history$, spindle/plugins/turn/intercept$, spindle/plugins/turn/journal$, spindle/plugins/turn/loop$, spindle/plugins/turn/media$, spindle/plugins/turn/model$, spindle/plugins/turn/prompt$, spindle/plugins/turn/subagent$, spindle/plugins/turn/terminal$, spindle/plugins/turn/tool$, spindle/plugins/turn/truncate$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-subagent:
          files: ["**/plugins/turn/subagent/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-terminal:
          files: ["**/plugins/turn/terminal/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/journal$, spindle/plugins/turn/rules$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tool:
          files: ["**/plugins/turn/tool/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/history$, spindle/plugins/turn/intercept$, spindle/plugins/turn/journal$, spindle/plugins/turn/model$, spindle/plugins/turn/truncate$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-agent:
          files: ["**/plugins/turn/tools/agent/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/subagent$, spindle/plugins/turn/tool$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-external:
          files: ["**/plugins/turn/tools/external/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/history$, spindle/plugins/turn/journal$, spindle/plugins/turn/media$, spindle/plugins/turn/model$, spindle/plugins/turn/tool$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-file:
          files: ["**/plugins/turn/tools/file/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/media$, spindle/plugins/turn/tool$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-goal:
          files: ["**/plugins/turn/tools/goal/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/tool$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-mcp:
          files: ["**/plugins/turn/tools/mcp/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/history$, spindle/plugins/turn/journal$, spindle/plugins/turn/media$, spindle/plugins/turn/tool$, spindle/plugins/turn/truncate$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-shell:
          files: ["**/plugins/turn/tools/shell/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/history$, spindle/plugins/turn/journal$, spindle/plugins/turn/rules$, spindle/plugins/turn/terminal$, spindle/plugins/turn/tool$, spindle/plugins/turn/truncate$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-tools-user:
          files: ["**/plugins/turn/tools/user/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/approval$, spindle/plugins/turn/tool$, spindle/plugins/turn/turnconfig$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-truncate:
          files: ["**/plugins/turn/truncate/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/history$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        turn-turnconfig:
          files: ["**/plugins/turn/turnconfig/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/turn/model$]
          deny: [{pkg: spindle/plugins/turn, desc: see docs/architecture.md}]
        thread-live:
          files: ["**/plugins/thread/live/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/codex$, spindle/plugins/thread/render$, spindle/plugins/thread/request$, spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-query:
          files: ["**/plugins/thread/query/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/catalog$, spindle/plugins/thread/render$, spindle/plugins/thread/request$, spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-catalog:
          files: ["**/plugins/thread/catalog/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/request$, spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-render:
          files: ["**/plugins/thread/render/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/request$, spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-codex:
          files: ["**/plugins/thread/codex/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-request:
          files: ["**/plugins/thread/request/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-store:
          files: ["**/plugins/thread/store/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-store-sqlite:
          files: ["**/plugins/thread/store/sqlite/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-store-postgres:
          files: ["**/plugins/thread/store/postgres/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/store$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        thread-store-backend:
          files: ["**/plugins/thread/store/backend/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/plugins/thread/store$, spindle/plugins/thread/store/sqlite$, spindle/plugins/thread/store/postgres$]
          deny: [{pkg: spindle/plugins/thread, desc: see docs/architecture.md}]
        core-settings:
          files: ["**/core/settings/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/core, desc: see docs/architecture.md}]
        core-router:
          files: ["**/core/router/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/core, desc: see docs/architecture.md}]
        core-queue:
          files: ["**/core/queue/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/core, desc: see docs/architecture.md}]
        core-envelope:
          files: ["**/core/envelope/*.go", "!$test"]
          list-mode: lax
          deny: [{pkg: spindle/core, desc: see docs/architecture.md}]
        core-pubsub:
          files: ["**/core/pubsub/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/core/envelope$, spindle/core/observe$]
          deny: [{pkg: spindle/core, desc: see docs/architecture.md}]
        core-supervisor:
          files: ["**/core/supervisor/*.go", "!$test"]
          list-mode: lax
          allow: [spindle/core/router$, spindle/core/launch$, spindle/core/observe$, spindle/core/settings$]
          deny: [{pkg: spindle/core, desc: see docs/architecture.md}]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [spindle]
