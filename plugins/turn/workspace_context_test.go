package turn_test

import (
	"os/exec"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/sdktest"
)

func TestContext_ShellFilesAndGit(t *testing.T) {
	t.Parallel()
	f := startFixtureWith(t, fullAccess, sdktest.Options{Env: []string{"SHELL=/bin/sh"}})
	setup := exec.Command("sh", "-ec", `git init -q -b topic; echo 1 >tracked.txt; echo '* filter=probe' >.gitattributes; git add .
git -c user.name=test -c user.email=test@example.com commit -qm first; echo 2 >tracked.txt; touch 'odd
<name>'; git config filter.probe.clean 'touch ran'; git config core.fsmonitor 'touch ran'`)
	setup.Dir = f.Work
	assert.NoError(t, setup.Run())
	sdktest.WaitUntil(t, "a turn that has the git status", func() bool { // a turn does not wait for a slow git
		f.runTurn()
		return strings.Contains(string(f.getLastRequest().Body), " M tracked.txt")
	})
	assert.Contains(t, f.getLastRequest().Body, ", sh)", "Branch: topic", `odd\\n\\x3cname>\ntracked.txt`)
	assert.Equal(t, "a filter or fsmonitor ran", pathExists(f.joinWorkPath("ran")), false)

	countSections := func() int { return strings.Count(string(f.getLastRequest().Body), "<context name=") }
	sectionCount := countSections()
	f.runTurn()
	assert.Equal(t, "section count without a change", countSections(), sectionCount)
	sdktest.WriteFile(t, f.joinWorkPath("added.txt"), "")
	f.runTurn()
	assert.Equal(t, "section count with a new file", countSections(), sectionCount+1)

	f.startNewThread(`{"config":{"include_environment_context":false}}`)
	f.runTurn()
	assert.NotContains(t, f.getLastRequest().Body, "tracked.txt", "Branch:")
}
