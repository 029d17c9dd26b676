//go:build interop

package interop

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

// startFsServers starts Codex and Spindle, each in a working directory that script has populated.
func startFsServers(t *testing.T, script string) (codex, spindle *sdktest.Server) {
	t.Helper()
	start := func(binary string) *sdktest.Server {
		s := sdktest.Start(t,
			sdktest.Options{Binary: binary, Model: sdktest.NewModel(t), Config: "features.plugins = false\nfeatures.apps = false\n"})
		runInWorkDir(t, s, script)
		return s
	}
	return start(getPeerBinary(t)), start("")
}

func runInWorkDir(t *testing.T, s *sdktest.Server, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = s.Work
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_DATE=@1700000000 +0000",
		"GIT_COMMITTER_DATE=@1700000000 +0000")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func TestFs_ResponsesMatchCodex(t *testing.T) {
	t.Parallel()
	codex, spindle := startFsServers(
		t,
		`mkdir d; echo hi > f; chmod 750 f; echo x > d/x; ln -s d l; ln -s f lf; ln -s none dangling; mkfifo fifo
		git init -q --bare remote; git init -q -b main repo; cd repo; git config user.name t; git config user.email t@example.com
		seq 20 > a; seq 5 > b; printf '\0a' > bin; git add .; git commit -qm one; git remote add origin ../remote; git push -q origin main
		echo 21 >> a; git commit -qam two; git mv b c; printf '\0b' > bin
		echo new > 'new file'; touch empty; printf '\0\1' > z; ln -s a link`,
	)
	for _, request := range []string{
		`fs/readFile "path":"@/none/../lf"`, `fs/readFile "path":"@/none"`, `fs/readFile "path":"@/fifo"`, `fs/readFile "path":"@/d"`,
		`fs/writeFile "path":"@/lf","dataBase64":"AAEC"`, `fs/writeFile "path":"@/dangling","dataBase64":""`,
		`fs/writeFile "path":"@/d","dataBase64":""`, `fs/writeFile "path":"@/no/f","dataBase64":""`,
		`fs/createDirectory "path":"@/a/b"`, `fs/createDirectory "path":"@/f"`, `fs/createDirectory "path":"@/f/g"`,
		`fs/createUniqueDirectory "path":"@/d","subdirectories":["s"]`, `fs/createUniqueDirectory "path":"@/l/u"`,
		`fs/createUniqueDirectory "path":"@/l/u","resolveSymlinksThrough":"@/l"`, `fs/createUniqueDirectory "path":"relative"`,
		`fs/readDirectory "path":"@/a"`, `fs/readDirectory "path":"@/f"`, `fs/getMetadata "path":"@/no"`,
		`fs/copy "sourcePath":"@/d","destinationPath":"@/p/q","recursive":true`,
		`fs/copy "sourcePath":"@/d","destinationPath":"@/l/k","recursive":true`,
		`fs/copy "sourcePath":"@/lf","destinationPath":"@/lf2"`, `fs/copy "sourcePath":"@/f","destinationPath":"@/f2"`,
		`fs/copy "sourcePath":"@/d","destinationPath":"@/e"`,
		`fs/remove "path":"@/d","recursive":false`, `fs/remove "path":"@/l"`,
		`fs/remove "path":"@/no"`, `fs/remove "path":"@/no","force":false`,
		`fs/watch "path":"@/d/../no","watchId":"w"`, `fs/watch "path":"@/d","watchId":"w"`, `fs/unwatch "watchId":"w"`,
		`fuzzyFileSearch "query":"a","roots":["@/no"],"cancellationToken":null`, `fuzzyFileSearch/sessionUpdate "sessionId":"s","query":""`,
		`gitDiffToRemote "cwd":"@/repo"`,
	} {
		method, params, _ := strings.Cut(request, " ")
		callServer := func(s *sdktest.Server) string {
			result, failure := s.CallJSON(method, "{"+strings.ReplaceAll(params, "@", s.Work)+"}")
			if failure != nil {
				result = protocol.Raw(sdktest.JSON(t, protocol.Error{Code: failure.Code, Message: failure.Message}))
			}
			assert.NoError(t, result.Canonicalize())
			return strings.ReplaceAll(string(result), s.Work, "@")
		}
		assert.Equal(t, request, callServer(spindle), callServer(codex))
	}
	const tree = `find . -name repo -prune -o -name remote -prune -o -printf '%p %M %l\n' | sort; cksum f f2`
	assert.Equal(t, "file tree", runInWorkDir(t, spindle, tree), runInWorkDir(t, codex, tree))
}

func TestFileSearch_RankingMatchesCodex(t *testing.T) {
	t.Parallel()
	codex, spindle := startFsServers(t, "")
	root := strings.TrimSpace(runInWorkDir(t, spindle, "go env GOROOT")) + "/src"
	queries := []string{
		"server.go",
		"server",
		"http",
		"Reader",
		"net/http",
		"http/server",
		"httpserv",
		"servr",
		"srv.go",
		"http server",
		"^net/url",
		"url.go$",
		"'mutex",
		"mutex !test",
		"rwmu",
		"json/enc",
		"fmt print",
		"atomic.g",
		"bufio",
		"go.mod",
		"README",
		"strconv atoi",
		"mgc",
		"proc.go",
		"tlsconn",
		"x509verify",
		"exec_linux",
		"osfile",
		"ssa/rewrite",
		"zerrors amd64",
		"context",
		"sha256",
		"tmpl",
		"parser_test",
		"asm_arm64",
	}
	sameFirst, shared, total := 0, 0, 0
	for _, query := range queries {
		searchTopTen := func(s *sdktest.Server) (paths []string) {
			files := sdktest.Call(s, protocol.FuzzyFileSearch, protocol.FuzzyFileSearchParams{Query: query, Roots: []string{root}}).Files
			for _, file := range files[:min(len(files), 10)] {
				paths = append(paths, file.Path)
			}
			return paths
		}
		expected, actual := searchTopTen(codex), searchTopTen(spindle)
		if len(expected) == 0 || !slices.Contains(actual[:min(len(actual), 3)], expected[0]) {
			t.Fatalf("%q: Codex has %q, Spindle %q", query, expected, actual)
		}
		if expected[0] == actual[0] {
			sameFirst++
		}
		total += len(expected)
		shared += len(slices.DeleteFunc(expected, func(path string) bool { return !slices.Contains(actual, path) }))
	}
	t.Logf("the first result is the same for %d of %d queries; %d of Codex's %d top-ten results are in Spindle's top ten",
		sameFirst, len(queries), shared, total)
	if shared*100 < total*90 {
		t.Errorf("%d of %d results are shared, expected at least 90%%", shared, total)
	}
}
