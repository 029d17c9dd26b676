package fs_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"spindle/internal/assert"
	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest"
)

func joinPaths(files []protocol.FuzzyFileSearchResult) string {
	var all []string
	for _, file := range files {
		all = append(all, file.Path)
	}
	return strings.Join(all, " ")
}

func (w workspace) findFiles(query string, roots ...string) []protocol.FuzzyFileSearchResult {
	w.t.Helper()
	return sdktest.Call(w, protocol.FuzzyFileSearch, protocol.FuzzyFileSearchParams{Query: query, Roots: roots}).Files
}

func TestSearch_RankingAndSyntax(t *testing.T) {
	w := newWorkspace(t, sdktest.Start,
		`mkdir -p a/main main.d z; touch z/main z/domain.go main.d/x 'z/My Café.txt' 'z/$1'; ln -s .. z/loop; ln -s none z/main2`)
	for query, expected := range map[string]string{
		"main":           "z/main a/main z/domain.go main.d main.d/x",
		"MAIN !domain":   "a/main main.d main.d/x z/main",
		"^main":          "main.d main.d/x",
		"main$":          "a/main z/main",
		"^z/main$":       "z/main",
		"'ain.g":         "z/domain.go",
		"'aing":          "",
		"go z/":          "z/domain.go",
		"cafe":           "z/My Café.txt",
		"CAFE\u0301":     "z/My Café.txt",
		`'my\ c`:         "z/My Café.txt",
		`/\$`:            "z/$1",
		"loop":           "",
		"":               "",
		"nothing at all": "",
	} {
		if actual := joinPaths(w.findFiles(query, w.Work, w.joinWorkPath("missing"), ".")); actual != expected {
			t.Errorf("%q found %q, expected %q", query, actual, expected)
		}
	}
	found := w.findFiles("étx", "z")[0]
	found.Score = 0
	assert.Equal(t, "search results", found, protocol.FuzzyFileSearchResult{
		Root: "z", Path: "My Café.txt", FileName: "My Café.txt", MatchType: "file", Indices: []int64{6, 8, 9},
	})
	assert.Equal(t, "match type", w.findFiles("^a$", w.Work)[0].MatchType, "directory")
	assert.Equal(t, "paths", joinPaths(w.findFiles("main")), "")
	sdktest.CallErrorKind(w, protocol.FuzzyFileSearch,
		protocol.FuzzyFileSearchParams{Query: strings.Repeat("a", 5000), Roots: []string{"."}}, "limitReached", "longer than 4096 bytes")
}

func TestSearch_UnicodeNormalization(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "")
	for i, word := range []string{"한글", "мой", "がぎ", "cafés", "οδός"} {
		forms := []string{word, norm.NFD.String(word), strings.ToUpper(word)}
		for j, saved := range forms {
			root := fmt.Sprint(i, "-", j)
			sdktest.WriteFile(t, w.joinWorkPath(root+"/long/"+saved), "")
			sdktest.WriteFile(t, w.joinWorkPath(root+"/"+saved+".txt"), "")
			var whole []int64
			for index := range utf8.RuneCountInString(saved) {
				whole = append(whole, int64(len("long/")+index))
			}
			for _, typed := range forms {
				found := w.findFiles(typed, root)
				assert.Equal(t, "paths", joinPaths(found), "long/"+saved+" "+saved+".txt")
				assert.Equal(t, "indices", found[0].Indices, whole)
				assert.Equal(t, "paths", joinPaths(w.findFiles("^"+typed+".txt$", root)), saved+".txt")
			}
		}
	}
}

func TestSearch_IgnoreFiles(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, `
		mkdir -p plain elsewhere; ln -s ../elsewhere plain/linked; touch plain/a.x plain/b.x plain/.h.x elsewhere/c.x
		echo a.x > plain/.gitignore; echo b.x > plain/.ignore
		git init -q repo; git init -q repo/sub/inner; cd repo; mkdir -p build sub/deep
		printf '\357\273\277build/\r\n\r\nöut.x\r\n/sub/deep/top.x\r\nvisible.x\r\nagain.x' > .gitignore
		echo '!visible.x' > .ignore; echo '!again.x' > sub/.gitignore; echo excluded.x >> .git/info/exclude
		echo global.x > ../global; git config core.excludesFile "$PWD/../global"; git config core.ignoreCase true
		touch build/f.x öut.x visible.x again.x EXCLUDED.x global.x sub/again.x sub/öut.x sub/deep/top.x sub/top.x sub/inner/öut.x`)
	assert.Equal(t, "paths", joinPaths(w.findFiles(".x$", "plain")), ".h.x a.x linked/c.x")
	assert.Equal(t, "paths", joinPaths(w.findFiles(".x$", "repo")), "sub/again.x sub/inner/öut.x sub/top.x visible.x")
	assert.Equal(t, "paths", joinPaths(w.findFiles(".x$", "repo/sub")), "again.x inner/öut.x top.x")

	assert.NoError(t, os.Truncate(w.joinWorkPath("plain/.ignore"), 5<<20))
	sdktest.CallErrorKind(w, protocol.FuzzyFileSearch, protocol.FuzzyFileSearchParams{Query: "x", Roots: []string{"plain"}}, "limitReached",
		".ignore is larger than 4 MiB")
}

// The top results of a large tree must equal the top results of its parts, each of which is below the result limit.
func TestSearch_TopResultsProperty(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, "")
	random := rand.New(rand.NewPCG(1, 2))
	word := func() (text string) {
		for range 1 + random.IntN(6) {
			text += string("abcAB_1"[random.IntN(7)])
		}
		return text
	}
	var roots []string
	for part := range 12 {
		roots = append(roots, fmt.Sprintf("part%02d", part))
		for range 20 {
			sdktest.WriteFile(t, w.joinWorkPath(roots[part]+"/"+word()+".d/"+word()), "")
		}
	}
	for _, query := range []string{"a", "ab", "b_", "a1", "a b", "d/a", "!c"} {
		var expected []protocol.FuzzyFileSearchResult
		for _, root := range roots {
			expected = append(expected, w.findFiles(query, root)...)
		}
		byPath := func(a, b protocol.FuzzyFileSearchResult) int {
			return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Root, b.Root))
		}
		slices.SortFunc(expected, func(a, b protocol.FuzzyFileSearchResult) int {
			return cmp.Or(cmp.Compare(b.Score, a.Score), len(a.Path)-len(b.Path), byPath(a, b))
		})
		expected = expected[:min(len(expected), 50)]
		slices.SortFunc(expected, byPath)
		assert.Equal(t, "search results", w.findFiles(query, roots...), expected)
	}
}

// exponentialTreeScript creates a small tree whose symlinks make it exceed the search limits.
const exponentialTreeScript = `for i in $(seq 30); do mkdir -p t/$i; ln -s ../$((i+1)) t/$i/a; ln -s ../$((i+1)) t/$i/b; done`

func TestSearch_CancellationToken(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, exponentialTreeScript)
	for id, root := range []string{"t/1", "t/1", "small"} {
		sdktest.WriteFile(t, w.joinWorkPath("small/a"), "")
		request := fmt.Sprintf(`{"id":"%d","method":"fuzzyFileSearch","params":{"query":"a","roots":[%q],"cancellationToken":"t"}}`, id,
			root)
		assert.NoError(t, w.Client.Send([]byte(request)))
	}
	for id, expected := range []string{`"files":[]`, `"files":[]`, `"path":"a"`} {
		reply := w.AwaitMessage("an answer", func(m client.Message) bool { return string(m.ID) == fmt.Sprintf(`"%d"`, id) })
		if !strings.Contains(string(reply.Line), expected) {
			t.Errorf("search %d returned %s, expected %s", id, reply.Line, expected)
		}
	}
}

func TestSearch_SymlinkLimit(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, exponentialTreeScript+"; mkdir -p c/1 c/2; ln -s ../2 c/1/to2; ln -s ../1 c/2/to1; touch c/2/f")
	assert.Equal(t, "paths", joinPaths(w.findFiles("!none", "c/1")), "to2 to2/f")
	sdktest.CallErrorKind(w, protocol.FuzzyFileSearch, protocol.FuzzyFileSearchParams{Query: "z", Roots: []string{"t/1"}}, "limitReached",
		"200000 links to directories")
}

func searchInSession(peer sdktest.Peer, query string) string {
	sdktest.Call(peer, protocol.FuzzyFileSearchSessionUpdate, protocol.FuzzyFileSearchSessionUpdateParams{SessionID: "s", Query: query})
	return awaitResults(peer, query)
}

func awaitResults(peer sdktest.Peer, query string) string {
	files := sdktest.Await(peer, protocol.FuzzyFileSearchSessionUpdatedEvent,
		func(n protocol.FuzzyFileSearchSessionUpdatedNotification) bool { return n.Query == query }).Files
	sdktest.Await(peer, protocol.FuzzyFileSearchSessionCompletedEvent)
	return joinPaths(files)
}

func TestSearchSession_Lifecycle(t *testing.T) {
	w := newWorkspace(t, sdktest.Listen, "touch one.go")
	other := w.Connect(sdktest.Options{})
	update := protocol.FuzzyFileSearchSessionUpdateParams{SessionID: "s", Query: "go"}
	sdktest.CallErrorKind(w, protocol.FuzzyFileSearchSessionStart, protocol.FuzzyFileSearchSessionStartParams{}, protocol.KindInvalidParams,
		"sessionId must not be empty")
	before := len(w.Messages())
	sdktest.Call(w, protocol.FuzzyFileSearchSessionStart,
		protocol.FuzzyFileSearchSessionStartParams{SessionID: "s", Roots: []string{w.Work}})
	assert.Equal(t, "session results", awaitResults(w, ""), "")
	assert.Equal(t, "session results", searchInSession(w, "go$"), "one.go")
	var order []string
	for _, message := range w.Messages()[before:] {
		order = append(order, strings.TrimPrefix(message.Method, "fuzzyFileSearch/session"))
	}
	assert.Equal(t, "message order", order, []string{"", "Updated", "Completed", "", "Updated", "Completed"})

	w.runShell("mv one.go two.go; touch three.go")
	assert.Equal(t, "session results", searchInSession(w, "go$"), "three.go two.go")
	w.runShell("echo three.go > .ignore")
	w.KillPlugin("fs")
	assert.Equal(t, "session results", awaitResults(w, "go$"), "two.go")
	assert.Equal(t, "session results", searchInSession(w, "two"), "two.go")

	sdktest.CallErrorKind(other, protocol.FuzzyFileSearchSessionUpdate, update, "searchSessionNotFound",
		"fuzzy file search session not found: s")
	assert.Equal(t, "notification count", len(sdktest.Notifications(other, protocol.FuzzyFileSearchSessionUpdatedEvent)), 0)
	for range 2 {
		sdktest.Call(w, protocol.FuzzyFileSearchSessionStop, protocol.FuzzyFileSearchSessionStopParams{SessionID: "s"})
	}
	sdktest.CallErrorKind(w, protocol.FuzzyFileSearchSessionUpdate, update, "searchSessionNotFound", "session not found")
}

func TestSearchSession_DropsSupersededQuery(t *testing.T) {
	w := newWorkspace(t, sdktest.Start, exponentialTreeScript)
	sdktest.Call(w, protocol.FuzzyFileSearchSessionStart,
		protocol.FuzzyFileSearchSessionStartParams{SessionID: "s", Roots: []string{"t/1"}})
	awaitResults(w, "")
	sdktest.Call(w, protocol.FuzzyFileSearchSessionUpdate, protocol.FuzzyFileSearchSessionUpdateParams{SessionID: "s", Query: "a"})
	assert.Equal(t, "session results", searchInSession(w, ""), "")
	assert.Equal(t, "notification count", len(sdktest.Notifications(w, protocol.FuzzyFileSearchSessionUpdatedEvent)), 2)
}
