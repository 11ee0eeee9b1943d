version: "2"

run:
  build-tags: [node, valkey, xcaddy]

linters:
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocritic
    - gosec
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Tests run programs and read files that they chose themselves, and use seeded randomness.
      - path: _test\.go|internal/mcptest/
        linters: [gosec, noctx]
      # Words of many languages, some of them about passwords.
      - path: internal/poison/lexicon\.go
        linters: [gosec, misspell]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/caddymcpgateway/caddy-mcp-gateway]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
