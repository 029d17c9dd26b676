package turn_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
	"spindle/sdk/sdktest/scripted"
)

// startWithDeniedDirectory starts a thread whose profile denies a directory that contains secret.txt.
func startWithDeniedDirectory(t *testing.T, approvalPolicy string) (f *turnFixture, directory string) {
	directory = t.TempDir()
	sdktest.WriteFile(t, filepath.Join(directory, "secret.txt"), "DUMMY SECRET")
	config := fmt.Sprintf(`default_permissions = "guarded"
features.request_permissions_tool = true
permissions.guarded.extends = ":read-only"
permissions.guarded.filesystem = {%q = "deny"}
`, directory)
	return startFixture(t, `{"approvalPolicy":"`+approvalPolicy+`"}`, config), directory
}

func TestEscalation_AllowRulePreservesDeniedPaths(t *testing.T) {
	f, directory := startWithDeniedDirectory(t, "on-request")
	sdktest.WriteFile(t, filepath.Join(f.Home, "rules", "default.rules"), `prefix_rule(pattern=[["cat", "touch"]])`)
	f.runTurn(scripted.Run("touch marker; cat " + directory + "/secret.txt"))
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), true)
	assert.NotContains(t, f.getLastRequest().Body, "DUMMY SECRET")
}

func TestEscalation_ApprovalPreservesDeniedPaths(t *testing.T) {
	f, directory := startWithDeniedDirectory(t, "on-request")
	sdktest.WriteFile(t, f.joinWorkPath("build.sh"), "touch marker; cat "+directory+"/secret.txt")
	f.queueResponses(scripted.RunEscalated("sh build.sh"))
	f.startTurn()
	f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), true)
	assert.NotContains(t, f.getLastRequest().Body, "DUMMY SECRET")
}

func TestEscalation_RetryPreservesDeniedPaths(t *testing.T) {
	f, directory := startWithDeniedDirectory(t, "untrusted")
	f.queueResponses(scripted.Run("touch marker && cat " + directory + "/secret.txt"))
	f.startTurn()
	f.answerCommandApproval(accept)
	f.answerCommandApproval(accept)
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Equal(t, "marker exists", pathExists(f.joinWorkPath("marker")), true)
	assert.NotContains(t, f.getLastRequest().Body, "DUMMY SECRET")
}

func TestEscalation_GrantPreservesDeniedPaths(t *testing.T) {
	f, directory := startWithDeniedDirectory(t, "on-request")
	secret := directory + "/secret.txt"
	assert.NoError(t, os.Symlink(secret, f.joinWorkPath("link")))
	arguments := `{"permissions":{"file_system":{"write":["` + secret + `","link"]}}}`
	f.queueResponses(scripted.CallTool("request_permissions", arguments), scripted.Run("cat "+secret))
	f.startTurn()
	request := sdktest.AwaitRequest(f, protocol.ItemPermissionsRequestApproval)
	request.Answer(protocol.PermissionsRequestApprovalResponse{
		Scope: protocol.PermissionGrantScopeTurn, Permissions: protocol.GrantedPermissionProfile(request.Params.Permissions),
	})
	f.awaitTurnEnd(protocol.TurnStatusCompleted)
	assert.Contains(t, f.getToolOutputs()[0], `"write":[]`)
	assert.NotContains(t, f.getLastRequest().Body, "DUMMY SECRET")
}
