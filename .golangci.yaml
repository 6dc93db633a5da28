version: "2"
linters:
  default: standard
  enable: [copyloopvar, dupword, durationcheck, errorlint, fatcontext, ginkgolinter, gocritic, intrange, makezero, misspell, modernize, nilerr, nolintlint, perfsprint, unconvert, unparam, usestdlibvars, usetesting]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    perfsprint:
      integer-format: false
      strconcat: false
      bool-format: false
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gci, gofmt]
  settings:
    gci:
      sections: [standard, default, prefix(sigs.k8s.io/kueue)]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
