//go:build interop

// These tests need zsh, fish, ssh-keygen and python3.

package exec_test

import (
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func TestInteropUserEnvironment_ProfileSecretsAreHidden(t *testing.T) {
	checkProfileSecretsAreHidden(t, "zsh", "fish")
}

func TestInteropUserEnvironment_UnusualStartupFiles(t *testing.T) {
	checkUnusualStartupFiles(t, map[string]string{"zsh": ".zshrc"})
}

func TestInteropUserEnvironment_FunctionsAndAliases(t *testing.T) {
	checkFunctionsAndAliases(t, "zsh", ".zshrc")
}

func TestInteropUserEnvironment_LoginShellDisabled(t *testing.T) {
	checkLoginShellDisabled(t, "zsh", ".zshenv")
}

func TestInteropCredentials_SigningKeyNeedsWritableRepository(t *testing.T) {
	f := startLayoutFixture(t, "")
	f.writeSecrets(".ssh/other")
	f.setUp(`git init -q; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing
		git config --global gpg.format ssh; git config --global commit.gpgSign true
		git config --global user.signingKey '~/.ssh/signing.pub'`)
	withCommits := &protocol.SandboxPolicyWorkspaceWrite{WritableRoots: []string{f.Work + "/.git"}}
	f.assertSucceeds(withCommits, "git commit --allow-empty -m one; git cat-file commit HEAD | grep 'SSH SIGNATURE'")
	f.assertReadable(withCommits, false, ".ssh/other")
	f.assertSucceeds(workspaceOnly, "git log; git status; ! cat ~/.ssh/signing")
}

func TestInteropGitPlaceholder_CopyTree(t *testing.T) {
	t.Parallel()
	requireSandbox(t)
	const copyTree = `python3 -c 'import shutil; shutil.copytree(".", "/dev/shm/copy")' && cat /dev/shm/copy/file`
	for name, setUp := range map[string]string{"no repository": ":", "inside a repository": "git init -q"} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			runOutside(t, base, setUp+"; mkdir work; echo text >work/file")
			s := sdktest.Start(t, sdktest.Options{Work: base + "/work"})
			result := sdktest.Call(s, protocol.CommandExec, newScriptParams(workspaceOnly, copyTree))
			assert.Equal(t, "output", result.Stdout+result.Stderr, "text\n")
		})
	}
}
