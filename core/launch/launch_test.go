package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"spindle/internal/assert"
)

func TestStart_HandshakeErrors(t *testing.T) {
	const versionMismatch = "the plugin uses another version of the plugin protocol"
	for script, expected := range map[string]string{
		"echo hello; sleep 60":                     `the process printed "hello" before the handshake`,
		"echo no library >&2; exit 3":              "the process exited before the handshake (exit status 3",
		"echo '1|99|unix|/nowhere|grpc'; sleep 60": versionMismatch,
		"echo '99|1|unix|/nowhere|grpc'; sleep 60": versionMismatch,
	} {
		_, err := Start(t.Context(), Spec{
			Path: "sh", Args: []string{"sh", "-c", script}, Env: os.Environ(), RuntimeDir: t.TempDir(), Log: hclog.NewNullLogger(),
		})
		if err == nil {
			t.Fatalf("Start succeeded for %q", script)
		}
		assert.Contains(t, err.Error(), expected)
	}
}

// go-plugin returns earlyExitMessage only if it wins a race, so this test reads the source instead of provoking it.
func TestGoPluginMessages_Unchanged(t *testing.T) {
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "github.com/hashicorp/go-plugin").Output()
	assert.NoError(t, err)
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "client.go"))
	assert.NoError(t, err)
	assert.Contains(t, source, `"`+unrecognizedOutputPrefix, `"`+earlyExitMessage+`"`, `"`+coreVersionPrefix, `"`+protocolVersionPrefix)
}
