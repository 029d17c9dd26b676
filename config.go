// Package spindle holds the default config.yaml.
package spindle

import _ "embed"

// DefaultConfig serves when the operator gives no config.yaml.
//
//go:embed config.yaml
var DefaultConfig string
