package fs_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// onlyFs is a host config that starts no other plugin.
const onlyFs = "plugins:\n  fs: {bundled: fs}\n"

// workspace is a server and its working directory.
type workspace struct {
	*sdktest.Server
	t *testing.T
}

func newWorkspace(t *testing.T, start func(testing.TB, sdktest.Options) *sdktest.Server, script string, env ...string) workspace {
	t.Helper()
	t.Parallel()
	work, err := filepath.EvalSymlinks(t.TempDir())
	assert.NoError(t, err)
	w := workspace{start(t, sdktest.Options{Work: work, HostConfig: onlyFs, Env: append(env, "XDG_CONFIG_HOME=")}), t}
	w.runShell(script)
	return w
}

func (w workspace) joinWorkPath(name string) string { return w.Work + "/" + name }

func (w workspace) runShell(script string) string {
	w.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = w.Work
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.com",
		"GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.com")
	output, err := cmd.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (w workspace) writeFile(name, content string) {
	w.t.Helper()
	sdktest.Call(w, protocol.FsWriteFile, protocol.FsWriteFileParams{
		Path: w.joinWorkPath(name), DataBase64: base64.StdEncoding.EncodeToString([]byte(content)),
	})
}

func (w workspace) getMode(name string) os.FileMode {
	w.t.Helper()
	info, err := os.Lstat(w.joinWorkPath(name))
	assert.NoError(w.t, err)
	return info.Mode()
}

func TestWriteFile_RoundTrip(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "")
	random := rand.NewChaCha8([32]byte{1})
	for _, size := range []int{0, 1, 2, 3, 767, 3<<15 - 1, 3 << 15, 3<<15 + 1, 3 << 16, 5<<20 + 1} {
		data := make([]byte, size)
		_, _ = random.Read(data)
		name := strings.Repeat("é", 127) // too long to derive a temporary name from
		w.writeFile(name, string(data))
		read := sdktest.Call(w, protocol.FsReadFile, protocol.FsReadFileParams{Path: w.joinWorkPath("missing/../" + name)})
		if !bytes.Equal(data, read.DataBase64) || sdktest.ReadFile(t, w.joinWorkPath(name)) != string(data) {
			t.Errorf("%d bytes came back changed", size)
		}
	}
}

func TestWriteFile_FollowsSymlinksAndPreservesMode(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir -p a/b; touch a/f; chmod 751 a/f; ln -s a/b linked; ln -s ../f a/b/up; ln -s new dangling")
	w.writeFile("linked/up", "one")
	w.writeFile("dangling", "two")
	assert.Equal(t, "shell output", w.runShell("cat a/f new; test -L a/b/up; test -L dangling"), "onetwo")
	assert.Equal(t, "mode", w.getMode("a/f"), 0o751)
	assert.Equal(t, "shell output", w.runShell("ls -A a"), "b\nf")
}

func TestWriteFile_IsAtomic(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "")
	const size = 1 << 20
	w.writeFile("f", strings.Repeat("a", size))
	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for {
			if data, err := os.ReadFile(w.joinWorkPath("f")); err != nil || len(data) != size || bytes.Count(data, data[:1]) != size {
				t.Errorf("read %d bytes, of mixed or partial content: %v", len(data), err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for _, character := range "bcdefghi" {
		w.writeFile("f", strings.Repeat(string(character), size))
	}
}

func TestRequests_Invalid(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir d back; echo hi > d/x; mkdir d/sub; touch f huge; mkfifo fifo; "+
		"ln -s loop loop; ln -s d l; ln -s nowhere dangling; ln -s ../d/sub back/sub")
	assert.NoError(t, os.Truncate(w.joinWorkPath("huge"), 256<<20+1))
	const request, internal = protocol.CodeInvalidRequest, protocol.CodeInternal
	for _, c := range []struct {
		method, params string
		code           int64
		kind, text     string
	}{
		{"readFile", `"path":"@/none"`, internal, "fileNotFound", "No such file or directory (os error 2)"},
		{"readFile", `"path":"@/d"`, request, "notAFile", "path `@/d` is not a file"},
		{"readFile", `"path":"@/fifo"`, request, "notAFile", "is not a file"},
		{"readFile", `"path":"/dev/zero"`, request, "notAFile", "is not a file"},
		{"readFile", `"path":"@/loop"`, internal, "linkLoop", fmt.Sprintf("(os error %d)", syscall.ELOOP)},
		{"readFile", `"path":"@/huge"`, request, "fileTooLarge", "the limit is 256 MiB"},
		{"readFile", `"path":"@/a\u0000b"`, internal, "osError", "Invalid argument"},
		{"writeFile", `"path":"@/fifo","dataBase64":""`, request, "notAFile", "is not a file"},
		{"writeFile", `"path":"@/loop","dataBase64":""`, internal, "linkLoop", "symbolic links"},
		{"writeFile", `"path":"@/d","dataBase64":""`, internal, "notAFile", "Is a directory (os error 21)"},
		{"writeFile", `"path":"@/none/f","dataBase64":""`, internal, "fileNotFound", "(os error 2)"},
		{"writeFile", `"path":"@/d/x","dataBase64":"a!"`, request, "invalidBase64", "fs/writeFile requires valid base64 dataBase64: "},
		{"getMetadata", `"path":"@/dangling"`, internal, "fileNotFound", "(os error 2)"},
		{"readDirectory", `"path":"@/fifo"`, internal, "notADirectory", "Not a directory (os error 20)"},
		{"createDirectory", `"path":"@/f"`, internal, "fileExists", "File exists (os error 17)"},
		{"createDirectory", `"path":"@/d","recursive":false`, internal, "fileExists", "(os error 17)"},
		{"createDirectory", `"path":"@/none/d","recursive":false`, internal, "fileNotFound", "(os error 2)"},
		{"remove", `"path":"@/d","recursive":false`, internal, "directoryNotEmpty", "Directory not empty"},
		{"remove", `"path":"@/none","force":false`, internal, "fileNotFound", "(os error 2)"},
		{"remove", `"path":"/","recursive":false`, request, "invalidPath", "root directory"},
		{"copy", `"sourcePath":"@/d","destinationPath":"@/e"`, request, "recursiveRequired", "requires recursive: true"},
		{
			"copy", `"sourcePath":"@/d","destinationPath":"@/l/e/f","recursive":true`, request, "copyIntoItself",
			"itself or one of its descendants",
		},
		{
			"copy", `"sourcePath":"@/d","destinationPath":"@/back","recursive":true`, request, "copyIntoItself",
			"itself or one of its descendants",
		},
		{"copy", `"sourcePath":"@/fifo","destinationPath":"@/e"`, request, "notAFile", "only supports regular files"},
		{"copy", `"sourcePath":"@/f","destinationPath":"@/fifo"`, request, "notAFile", "is not a file"},
		{"copy", `"sourcePath":"@/f","destinationPath":"@/none/f"`, internal, "fileNotFound", "(os error 2)"},
		{"createUniqueDirectory", `"path":"@/l/u"`, internal, "notADirectory", "(os error 20)"},
		{"createUniqueDirectory", `"path":"@/d/../u"`, request, "invalidPath", "without parent traversal"},
		{"createUniqueDirectory", `"path":"@/u","subdirectories":["../s"]`, request, "invalidPath", "distinct directory names"},
		{"createUniqueDirectory", `"path":"@/dd/u","resolveSymlinksThrough":"@/d"`, request, "invalidPath", "must be below"},
	} {
		replacer := strings.NewReplacer("@", w.Work)
		_, rpcError := w.CallJSON("fs/"+c.method, "{"+replacer.Replace(c.params)+"}")
		if rpcError == nil || rpcError.Code != c.code || rpcError.Kind() != c.kind ||
			!strings.Contains(rpcError.Message, replacer.Replace(c.text)) {
			t.Errorf("%s {%s} returned %s, expected %d %s %q", c.method, c.params, sdktest.JSON(t, rpcError), c.code, c.kind, c.text)
		}
	}
	missing := sdktest.CallErrorKind(w, protocol.FsReadFile, protocol.FsReadFileParams{Path: w.joinWorkPath("none")}, "fileNotFound",
		"os error 2")
	assert.Equal(t, "error path", protocol.Text(protocol.Member(missing.Data, "path")), w.joinWorkPath("none"))
	assert.Equal(t, "shell output", w.runShell("ls -A d; cat d/x; test ! -e u; test -p fifo"), "sub\nx\nhi")
}

func TestMetadata_DescribesSymlinkTargets(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir d; printf abc > f; ln -s f lf; ln -s d ld; ln -s none dangling; mkfifo p")
	info, err := os.Stat(w.joinWorkPath("f"))
	assert.NoError(t, err)
	link := sdktest.Call(w, protocol.FsGetMetadata, protocol.FsGetMetadataParams{Path: w.joinWorkPath("lf")})
	link.CreatedAtMs = 0 // not every file system records the creation time
	assert.Equal(t, "metadata", link, protocol.FsGetMetadataResponse{
		IsFile: true, IsSymlink: true, SizeBytes: new(int64(3)), ModifiedAtMs: info.ModTime().UnixMilli(),
	})
	dir := sdktest.Call(w, protocol.FsGetMetadata,
		protocol.FsGetMetadataParams{Path: w.joinWorkPath("d")})
	if !dir.IsDirectory || dir.IsSymlink || dir.SizeBytes != nil {
		t.Errorf("a directory is %+v", dir)
	}
	assert.Equal(t, "entries", sdktest.Call(w, protocol.FsReadDirectory,
		protocol.FsReadDirectoryParams{Path: w.Work}).Entries, []protocol.FsReadDirectoryEntry{
		{FileName: "d", IsDirectory: true}, {FileName: "f", IsFile: true},
		{FileName: "ld", IsDirectory: true}, {FileName: "lf", IsFile: true}, {FileName: "p"},
	})
}

func TestDirectory_CreateAndRemove(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir preserved; touch preserved/f; ln -s preserved link")
	for range 2 {
		sdktest.Call(w, protocol.FsCreateDirectory, protocol.FsCreateDirectoryParams{Path: w.joinWorkPath("a/b/c")})
	}
	w.runShell("ln -s ../../preserved a/b/link")
	for _, name := range []string{"link/", "a", "none"} {
		sdktest.Call(w, protocol.FsRemove, protocol.FsRemoveParams{Path: w.joinWorkPath(name)})
	}
	assert.Equal(t, "shell output", w.runShell("find ."), ".\n./preserved\n./preserved/f")
}

func TestCopy_ModesAndSymlinks(t *testing.T) {
	w := newWorkspace(t, sdktest.Start,
		"mkdir -p d/private; chmod 700 d/private; echo hi > d/run; chmod 750 d/run; ln -s run d/link; mkfifo d/fifo")
	for _, pair := range [][2]string{{"d", "new/e"}, {"d/link", "top"}, {"d/run", "d/run"}, {"d/run", "d/link"}} {
		sdktest.Call(w, protocol.FsCopy, protocol.FsCopyParams{
			SourcePath: w.joinWorkPath(pair[0]), DestinationPath: w.joinWorkPath(pair[1]), Recursive: true,
		})
	}
	assert.Equal(t, "shell output", w.runShell("ls -A new/e; cat new/e/run d/run; readlink new/e/link; readlink top"),
		"link\nprivate\nrun\nhi\nhi\nrun\nrun")
	assert.Equal(t, "mode", w.getMode("new/e/run"), 0o750)
	assert.Equal(t, "mode", w.getMode("new/e/private"), os.ModeDir|0o700)
	assert.Equal(t, "mode", w.getMode("new/e"), w.getMode("d"))
}

func TestCopy_RetryAfterFailure(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir -p d/a/deep d/z e; chmod 755 d/a; chmod 750 d/a/deep; touch d/a/deep/f e/z")
	params := protocol.FsCopyParams{SourcePath: w.joinWorkPath("d"), DestinationPath: w.joinWorkPath("e"), Recursive: true}
	sdktest.CallErrorKind(w, protocol.FsCopy, params, "fileExists", "File exists")
	w.runShell("rm e/z")
	sdktest.Call(w, protocol.FsCopy, params)
	assert.Equal(t, "mode", w.getMode("e/a"), os.ModeDir|0o755)
	assert.Equal(t, "mode", w.getMode("e/a/deep"), os.ModeDir|0o750)
}

func TestCopy_SyncBatchBoundaries(t *testing.T) {
	w := newWorkspace(t, sdktest.Start,
		"mkdir to; for n in 0 32 33 63 64; do mkdir -p from/$n; for i in $(seq $n); do echo $i > from/$n/$i; done; done")
	sdktest.Call(w, protocol.FsCopy, protocol.FsCopyParams{
		SourcePath: w.joinWorkPath("from"), DestinationPath: w.joinWorkPath("to"), Recursive: true,
	})
	assert.Equal(t, "shell output", w.runShell("diff -r from to; find to -type f | wc -l"), "192")
}

func TestCopy_LargeTreeIsAtomic(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, `for d in a a/b c; do mkdir -p from/$d; for i in $(seq 40); do echo $d$i > from/$d/$i; done; done
		ln -s 1 from/c/link; chmod 751 from/c/7 from/a/b; mkdir -m 555 from/shut from/a/b/shut`)
	sdktest.Call(w, protocol.FsCopy, protocol.FsCopyParams{
		SourcePath: w.joinWorkPath("from"), DestinationPath: w.joinWorkPath("to"), Recursive: true,
	})
	assert.Equal(t, "shell output", w.runShell("diff -r from to; readlink to/c/link"), "1")
	assert.Equal(t, "mode", []os.FileMode{w.getMode("to/c/7"), w.getMode("to/a/b"), w.getMode("to")},
		[]os.FileMode{0o751, os.ModeDir | 0o751, w.getMode("from")})

	assert.Equal(t, "mode", w.getMode("to/a/b/shut"), os.ModeDir|0o555)

	// This path exceeds PATH_MAX, which fails for root too, and it is copied last.
	w.runShell("cd from; long=$(printf z%0200d 0); for i in $(seq 25); do mkdir next; mv $long next 2>/dev/null || :; mv next $long; done")
	sdktest.CallErrorKind(w, protocol.FsCopy, protocol.FsCopyParams{
		SourcePath: w.joinWorkPath("from"), DestinationPath: w.joinWorkPath("failed"), Recursive: true,
	}, "osError", "too long")
	assert.Equal(t, "shell output", w.runShell("ls -A"), "from\nto")
}

func TestCopy_ConcurrentCopiesMerge(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir a b; for i in $(seq 200); do echo $i > a/a$i; echo $i > b/b$i; done")
	var copies sync.WaitGroup
	for _, source := range []string{"a", "b"} {
		params := sdktest.JSON(t, protocol.FsCopyParams{
			SourcePath: w.joinWorkPath(source), DestinationPath: w.joinWorkPath("both"), Recursive: true,
		})
		copies.Go(func() {
			_, rpcError := w.CallJSON(protocol.FsCopy.Name, params)
			if rpcError != nil {
				t.Errorf("the copy of %s failed: %v", source, rpcError)
			}
		})
	}
	copies.Wait()
	assert.Equal(t, "shell output", w.runShell("ls -A"), "a\nb\nboth")
	assert.Equal(t, "shell output", w.runShell("cat both/*"), w.runShell("cat a/* b/*"))
}

func TestRemove_PreservesSymlinkTargets(t *testing.T) {
	w := newWorkspace(t, sdktest.Start,
		"mkdir -p preserved/in d/a/deep d/b; touch preserved/in/f d/f d/a/deep/f; "+
			"ln -s ../preserved d/link; ln -s ../../preserved d/b/link")
	sdktest.Call(w, protocol.FsRemove, protocol.FsRemoveParams{Path: w.joinWorkPath("d")})
	assert.Equal(t, "shell output", w.runShell("find . -mindepth 1"), "./preserved\n./preserved/in\n./preserved/in/f")
}

func TestCreateUniqueDirectory_Suffixes(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "mkdir real; ln -s real link")
	params := protocol.FsCreateUniqueDirectoryParams{
		Path: w.joinWorkPath("link/new/u"), ResolveSymlinksThrough: new(w.joinWorkPath("link")), Subdirectories: []string{"a", "b"},
	}
	for n := 1; n <= 100; n++ {
		expected := w.joinWorkPath("real/new/u")
		if n > 1 {
			expected += fmt.Sprint("-", n)
		}
		assert.Equal(t, "response", sdktest.Call(w, protocol.FsCreateUniqueDirectory, params),
			protocol.FsCreateUniqueDirectoryResponse{Path: expected, SubdirectoriesCreated: true})
	}
	last := sdktest.Call(w, protocol.FsCreateUniqueDirectory, params).Path
	assert.Equal(t, "name length", len(filepath.Base(last)), len("u-")+36)
	assert.Equal(t, "shell output", w.runShell("ls '"+last+"'"), "a\nb")
}
