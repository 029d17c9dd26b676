//go:build interop

// Package interop tests Spindle with third-party programs, which .ci/run installs.
package interop

import (
	"os"
	"testing"
)

func getPeerBinary(t *testing.T) string        { return requireEnv(t, "SPINDLE_PEER") }
func getNodeModulesDir(t *testing.T) string    { return requireEnv(t, "SPINDLE_NODE_MODULES") }
func getLlamaServerBinary(t *testing.T) string { return requireEnv(t, "SPINDLE_LLAMA_SERVER") }

func requireEnv(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Fatalf("%s is not set; .ci/run installs the programs that these tests need", variable)
	}
	return value
}
