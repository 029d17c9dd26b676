package store_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
)

// Rows of mixed sizes that grow and shrink make SQLite rebalance pages, which leaves copies of rows behind.
func TestPurge_PropertyLeavesNoText(t *testing.T) {
	t.Parallel()
	const threadCount = 12
	path, random := filepath.Join(t.TempDir(), "threads.sqlite"), rand.New(rand.NewPCG(3, 4))
	db := storetest.Open(t, path)
	defer db.Close()
	// Each thread has a unique character, so its trigrams are also detectable in the index.
	marker := func(thread int) string { return strings.Repeat(string(rune(0x20000+thread*0x1040)), 2) }
	assert.NoError(t, db.Write(func(tx *store.Tx) error {
		for ordinal := range int64(2000) {
			thread := random.IntN(threadCount)
			text := func() string { return strings.Repeat(marker(thread)+" ", 1+random.IntN(1<<random.IntN(10))) }
			item := store.Item{ItemRef: store.ItemRef{Ordinal: ordinal + 1}, Body: []byte(text())}
			tx.AddItem(fmt.Sprint(thread), item)
			item.Body, item.Text = []byte(text()), text()
			tx.CompleteItem(fmt.Sprint(thread), item)
		}
		return nil
	}))
	assert.NoError(t, db.RunMaintenance())
	for _, thread := range random.Perm(threadCount)[:threadCount*2/3] {
		assert.Equal(t, "stored before", strings.Contains(readFiles(t, path), marker(thread)), true)
		assert.NoError(t, db.Write(func(tx *store.Tx) error {
			tx.MarkDeleted(fmt.Sprint(thread))
			return nil
		}))
		assert.NoError(t, db.Purge())
		assert.Equal(t, fmt.Sprint("copies of the text of thread ", thread), strings.Count(readFiles(t, path), marker(thread)), 0)
	}
	var integrity string
	assert.NoError(t, storetest.OpenDatabase(t, path).QueryRow("PRAGMA integrity_check").Scan(&integrity))
	assert.Equal(t, "integrity", integrity, "ok")
}

func TestFold_Property(t *testing.T) {
	t.Parallel()
	alphabet, random := []rune("aeEiIİıéÉǰJΣςᾳÅ\u0301\u0307\u0323\u030cデテ\u3099한\u1112\u1161\u11ab😀 "), rand.New(rand.NewPCG(5, 6))
	foldAsFormat1 := func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
	for range 2000 {
		runes := make([]rune, 1+random.IntN(12))
		for index := range runes {
			runes[index] = alphabet[random.IntN(len(alphabet))]
		}
		text, folded := string(runes), store.Fold(string(runes))
		assert.Equal(t, "NFD of "+text, store.Fold(norm.NFD.String(text)), folded)
		assert.Equal(t, "NFC of "+text, store.Fold(norm.NFC.String(text)), folded)
		assert.Equal(t, "migration of "+text, store.Fold(strings.Map(foldAsFormat1, text)), folded)
		term := string([]rune(folded)[random.IntN(len([]rune(folded)))])
		matches := store.FindMatches(text, term, 0, len(text))
		assert.Equal(t, "matches of "+term+" in "+text, len(matches), strings.Count(folded, store.Fold(term)))
		for _, match := range matches {
			assert.Contains(t, store.Fold(string(runes[match.Start:match.End])), store.Fold(term))
		}
	}
}

func TestRead_CancellationFreesSlot(t *testing.T) {
	t.Parallel()
	db := openStore(t)
	for range 10 { // more than there are slots
		ctx, cancel := context.WithCancel(t.Context())
		err := db.Read(ctx, func(tx *store.Tx) error {
			cancel()
			tx.FindThread("any")
			return nil
		})
		assert.Equal(t, fmt.Sprint("cancelled: ", err), protocol.HasKind(err, protocol.KindCancelled), true)
	}
	assert.NoError(t, db.Read(t.Context(), func(tx *store.Tx) error {
		tx.FindThread("any")
		return nil
	}))
}

func TestPurge_LargeStoreIsScrubbedByMaintenance(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "threads.sqlite")
	db := storetest.Open(t, path)
	defer db.Close()
	assert.NoError(t, db.Write(func(tx *store.Tx) error {
		tx.AddHistory("large", 1, make([]byte, 33<<20))
		tx.AddItem("deleted", store.Item{ItemRef: store.ItemRef{Ordinal: 1}, Body: []byte("{}"), Text: "東京都"})
		return nil
	}))
	assert.NoError(t, db.RunMaintenance())
	assert.NoError(t, db.Write(func(tx *store.Tx) error {
		tx.MarkDeleted("deleted")
		return nil
	}))
	assert.NoError(t, db.Purge())
	assert.NoError(t, db.Flush())
	assert.Equal(t, "the trigram is left", strings.Contains(readFiles(t, path), "東京都"), false)
}

// readFiles reads a store in another process, since closing its file in this one would release SQLite's locks.
func readFiles(t *testing.T, path string) string {
	t.Helper()
	content, err := exec.Command("cat", path, path+"-wal").Output()
	assert.NoError(t, err)
	return string(content)
}
