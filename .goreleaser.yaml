version: 2
project_name: spindle

before:
  hooks:
    - .ci/release-files

builds:
  - main: ./cmd/spindle
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X spindle/internal/version.Number={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - name_template: "spindle_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - config.yaml
      - docs/*.md
      - {src: "build/completions/*", dst: completions, strip_parent: true}
      - {src: build/licenses, dst: licenses}

checksum:
  name_template: checksums.txt

changelog:
  disable: true

snapshot:
  version_template: "0.0.0-{{ .ShortCommit }}"
