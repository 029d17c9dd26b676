package patch_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"spindle/internal/assert"
	"spindle/plugins/exec/patch"
	"spindle/plugins/exec/sandbox"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

type fileTree map[string]string

func createTree(t testing.TB, files fileTree) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	for name, content := range files {
		sdktest.WriteFile(t, filepath.Join(dir, name), content)
	}
	return dir
}

func readTree(t testing.TB, dir string) fileTree {
	files := fileTree{}
	assert.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path[len(dir)+1:]] = sdktest.ReadFile(t, path)
		}
		return err
	}))
	return files
}

func planPatch(dir, body string, layout *sandbox.Layout) (*patch.Plan, error) {
	return patch.NewPlan("*** Begin Patch\n"+body+"\n*** End Patch\n", dir, patch.Local{Layout: layout})
}

func applyPatch(t testing.TB, dir, body string) *patch.Plan {
	t.Helper()
	p, err := planPatch(dir, body, nil)
	if err != nil {
		t.Fatalf("%v\n%.2000s", err, body)
	}
	assert.NoError(t, p.Apply(t.TempDir(), services.PatchParams{}))
	return p
}

func newLayoutWithRoot(dir string) *sandbox.Layout {
	return &sandbox.Layout{Rules: map[string]sandbox.Access{"/": sandbox.Read, dir: sandbox.Write}}
}

func TestUpdate_Hunks(t *testing.T) {
	for name, c := range map[string]struct{ before, hunks, after string }{
		"no header":            {"a\nb\n", " a\n-b\n+c", "a\nc\n"},
		"anchors":              {"x\nf\nx\ng\nx\n", "@@ f\n@@ g\n-x\n+y", "x\nf\nx\ng\ny\n"},
		"anchor repeated":      {"f\nx\n", "@@ f\n f\n-x\n+y", "f\ny\n"},
		"in order":             {"x\nx\n", "@@\n-x\n+1\n\n@@\n-x\n+2", "1\n2\n"},
		"end of file":          {"x\ny\nx\n", "-x\n+z\n*** End of File", "x\ny\nz\n"},
		"appends":              {"a\nb", "@@\n+c\n@@\n-a\n+A", "A\nb\nc"},
		"empty file":           {"", "+a", "a\n"},
		"exact wins":           {" x\nx \nx\n", "-x\n+y", " x\nx \ny\n"},
		"trailing space next":  {" x\nx \n", "-x\n+y", " x\ny\n"},
		"context is preserved": {"“a” – b \nx\n", ` "a" - b` + "\n-x\n+y", "“a” – b \ny\n"},
		"bare empty line":      {"a\n\nb\n", " a\n\n-b\n+c", "a\n\nc\n"},
		"last newline":         {"a\n", "-a\n+b\n ", "b\n"},
		"CRLF and BOM":         {"\ufeffa\r\nb\r\n", "-a\n+é\n+z", "\ufeffé\r\nz\r\nb\r\n"},
		"CRLF patch":           {"a\n", "-a\r\n+b\r", "b\n"},
		"mixed line ends":      {"a\r\nb\nc\n", " a\n-b\n+B", "a\r\nB\nc\n"},
		"Latin-1":              {"caf\xe9\nx\n", "-x\n+y", "caf\xe9\ny\n"},
		"markers as text":      {"*** End Patch\n@@\n", " *** End Patch\n-@@\n+*** Add File: x", "*** End Patch\n*** Add File: x\n"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := createTree(t, fileTree{"f": c.before})
			applyPatch(t, dir, "*** Update File: f\n"+c.hunks)
			assert.Equal(t, "files", readTree(t, dir), fileTree{"f": c.after})
		})
	}
}

func TestPlan_InvalidPatchErrors(t *testing.T) {
	dir := createTree(t, fileTree{"f": "a\n", "d/g": ""})
	assert.NoError(t, syscall.Mkfifo(dir+"/fifo", 0o600))
	assert.NoError(t, os.Symlink("loop", dir+"/loop"))
	assert.NoError(t, os.Symlink("f", dir+"/alias"))
	for body, expected := range map[string]string{
		"":                                      "names no file",
		"nonsense":                              "invalid hunk at line 2",
		"*** Add File: n\nno plus":              "invalid hunk at line 3",
		"*** Update File: f":                    "changes nothing",
		"*** Update File: f\n@@":                "has no lines",
		"*** Update File: f\n-b":                "Failed to find expected lines in " + dir + "/f:\nb",
		"*** Update File: f\n@@ g\n-a":          "Failed to find context 'g' in",
		"*** Update File: n\n-a":                "no such file",
		"*** Delete File: d":                    "not a regular file",
		"*** Update File: fifo\n-a":             "not a regular file",
		"*** Add File: loop":                    "too many levels",
		"*** Delete File: f\n*** Add File: ./f": "more than once",
		"*** Add File: f\n*** Add File: alias":  "more than once",
	} {
		if _, err := planPatch(dir, body, nil); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q returned %v, expected %q", body, err, expected)
		}
	}
}

func TestApply_PreservesModesAndSymlinks(t *testing.T) {
	dir := createTree(t, fileTree{"run": "a\n", "old": "a\n", "target": "a\n"})
	for _, err := range []error{
		os.Chmod(dir+"/run", 0o777), os.Chmod(dir+"/old", 0o700), os.Symlink("target", dir+"/link"), os.Symlink("run", dir+"/gone"),
	} {
		assert.NoError(t, err)
	}
	p := applyPatch(t, dir,
		"*** Update File: run\n+b\n*** Update File: old\n*** Move to: a/b/new\n*** Update File: link\n+b\n*** Delete File: gone")
	assert.Equal(t, "files", readTree(t, dir), fileTree{"run": "a\nb\n", "a/b/new": "a\n", "target": "a\nb\n"})
	for name, expected := range map[string]fs.FileMode{"run": 0o777, "a/b/new": 0o700} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode() != expected {
			t.Errorf("%s is %v, %v; expected mode %v", name, info, err, expected)
		}
	}
	if expected := "M run\nM a/b/new\nM link\nD gone\n"; p.Summary != expected {
		t.Errorf("the summary is %q, expected %q", p.Summary, expected)
	}
}

func TestApply_RollsBackAfterFailure(t *testing.T) {
	before := fileTree{"edited": "a\n", "deleted": "a\n"}
	dir := createTree(t, before)
	// The last file's path is a directory by the time that it is written.
	p, err := planPatch(dir, "*** Update File: edited\n+b\n*** Delete File: deleted\n*** Add File: d/e/f\n+x\n*** Add File: d\n+x", nil)
	assert.NoError(t, err)
	if p.Apply(t.TempDir(), services.PatchParams{}) == nil {
		t.Fatal("the patch was applied")
	}
	assert.Equal(t, "files", readTree(t, dir), before)
	if _, err := os.Stat(dir + "/d"); err == nil {
		t.Error("a new directory was left")
	}
}

func TestApply_IgnoresLinkCreatedAfterPlanning(t *testing.T) {
	dir, outside := createTree(t, fileTree{"sub/f": "a\n"}), createTree(t, fileTree{"f": "a\n"})
	p, err := planPatch(dir, "*** Update File: sub/f\n+b", newLayoutWithRoot(dir))
	assert.NoError(t, err)
	assert.NoError(t, os.RemoveAll(dir+"/sub"))
	assert.NoError(t, os.Symlink(outside, dir+"/sub"))
	if p.Apply(t.TempDir(), services.PatchParams{}) == nil {
		t.Error("the patch was applied")
	}
	assert.NoError(t, os.Link(outside+"/f", dir+"/hard"))
	p, err = planPatch(dir, "*** Update File: hard\n+b", newLayoutWithRoot(dir))
	assert.NoError(t, err)
	assert.NoError(t, p.Apply(t.TempDir(), services.PatchParams{}))
	assert.Equal(t, "files", readTree(t, outside), fileTree{"f": "a\n"})
}

func TestApply_PreservesHardLinksWithoutSandbox(t *testing.T) {
	dir := createTree(t, fileTree{"f": "a\n"})
	assert.NoError(t, os.Link(dir+"/f", dir+"/twin"))
	p, err := planPatch(dir, "*** Update File: f\n+b", nil)
	assert.NoError(t, err)
	assert.NoError(t, p.Apply(t.TempDir(), services.PatchParams{}))
	assert.Equal(t, "files", readTree(t, dir), fileTree{"f": "a\nb\n", "twin": "a\nb\n"})
}

func TestApply_PreservesExtendedAttributes(t *testing.T) {
	dir := createTree(t, fileTree{"f": "a\n"})
	assert.NoError(t, unix.Setxattr(dir+"/f", "user.tag", []byte("blue"), 0))
	applyPatch(t, dir, "*** Update File: f\n*** Move to: g\n+b")
	value := make([]byte, 4)
	if _, err := unix.Getxattr(dir+"/g", "user.tag", value); err != nil || string(value) != "blue" {
		t.Errorf("the attribute is %q, %v", value, err)
	}
}

// At this size, a cost proportional to hunks times lines would exceed the test's timeout.
func TestApply_ManyInexactHunks(t *testing.T) {
	const hunks = 100_000
	var before, body, after strings.Builder
	padding := strings.Repeat("x", 36)
	for i := range hunks {
		fmt.Fprintf(&before, "}\nold %d %s  \n\n\n", i, padding)
		fmt.Fprintf(&body, "@@\n }\n-old %d %s\n+new %d %s\n", i, padding, i, padding)
		fmt.Fprintf(&after, "}\nnew %d %s\n\n\n", i, padding)
	}
	dir := createTree(t, fileTree{"f": before.String()})
	p := applyPatch(t, dir, "*** Update File: f\n"+body.String())
	if sdktest.ReadFile(t, dir+"/f") != after.String() {
		t.Error("the file is wrong")
	}
	if removed := strings.Count(p.Changes[0].Diff, "\n-"); removed != hunks {
		t.Errorf("the diff removes %d lines, expected %d", removed, hunks)
	}
}

func TestTurnDiff_GitApplyProperty(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{"a", "b c", "d/é", `q"`}
	lines := func(prefix string) (text string) {
		for range random.IntN(20) {
			text += fmt.Sprintln(prefix+"line", random.IntN(6))
		}
		return text
	}
	for range 60 {
		before := fileTree{names[0]: lines(""), names[1]: lines("") + "no end"}
		dir, copied := createTree(t, before), createTree(t, before)
		turn, diff := patch.NewTurnDiff(dir), ""
		for range 1 + random.IntN(6) {
			name := names[random.IntN(len(names))]
			body := "*** Add File: " + name + "\n" + lines("+")
			if _, exists := readTree(t, dir)[name]; exists {
				destination := names[random.IntN(len(names))]
				move := "*** Update File: " + name + "\n*** Move to: " + destination
				if _, exists := readTree(t, dir)[destination]; exists && destination != name {
					move += "\n*** Delete File: " + destination
				}
				body = []string{
					body, "*** Delete File: " + name, "*** Update File: " + name + "\n+more",
					move,
				}[random.IntN(4)]
			}
			diff = turn.Add(applyPatch(t, dir, body))
		}
		git := exec.Command("git", "apply", "--allow-empty")
		git.Dir, git.Stdin, git.Env = copied, strings.NewReader(diff), append(os.Environ(), "GIT_CEILING_DIRECTORIES="+filepath.Dir(copied))
		if output, err := git.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s\n%s", err, output, diff)
		}
		assert.Equal(t, "files", readTree(t, copied), readTree(t, dir))
	}
}

func FuzzPatch(f *testing.F) {
	f.Add("a\r\nb\n", "*** Update File: f\n*** Move to: d/g\n@@ a\n-b\n+c\n \n*** End of File")
	f.Add("\ufeffa", "*** Add File: n\n+x\n*** Delete File: f")
	f.Add("a\n\n", "*** Update File: f\n a\n\n+x\n@@\n+y")
	f.Fuzz(func(t *testing.T, content, body string) {
		dir := createTree(t, fileTree{"f": content})
		layout := newLayoutWithRoot(dir)
		layout.Rules["/"] = sandbox.Deny
		p, err := planPatch(dir, body, layout)
		if err == nil {
			err = p.Apply(t.TempDir(), services.PatchParams{})
		}
		if err != nil {
			assert.Equal(t, "files", readTree(t, dir), fileTree{"f": content})
		} else {
			patch.NewTurnDiff(dir).Add(p)
		}
	})
}
