version: "2"

run:
  build-tags: [e2e]
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errname
    - errorlint
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      rules:
        e2e-is-independent:
          files: ["**/e2e/**"]
          list-mode: lax
          allow: [kproxy/e2e]
          deny:
            - pkg: kproxy
              desc: the end-to-end tests must not share a mistake with the product
    gocritic:
      disabled-checks: [appendAssign] # append-style calls do this on purpose
    staticcheck:
      checks: [all, -QF1010] # it takes a slice of codecs for text
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
