version: "2"

linters:
  default: standard
  disable:
    - govet # make lint runs go vet itself
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        product:
          files: ["!$test", "!**/tests/**", "!**/cmd/berth-sandbox/**"]
          deny:
            - pkg: berth.dev/berth/tests
              desc: the product links no test code
            - pkg: berth.dev/berth/manifests
              desc: only the sandbox embeds the manifests
        webhooks:
          files: ["**/webhooks/**", "!$test"]
          deny:
            - pkg: github.com/aws
              desc: webhooks reach AWS only through the allocator

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [berth.dev/berth]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
