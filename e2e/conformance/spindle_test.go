//go:build !interop

package conformance

import "testing"

func TestScenarios(t *testing.T) {
	runScenarios(t, program{name: spindle, binary: *binary, schemas: []*validator{loadSpindleSchema(t)}})
}
