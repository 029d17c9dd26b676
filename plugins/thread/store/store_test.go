package store_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/thread/store"
	"spindle/plugins/thread/store/storetest"
	"spindle/sdk/protocol"
)

func openStore(t *testing.T) *store.Store {
	t.Helper()
	return storetest.Open(t, storetest.NewLocation(t))
}

func TestWrite_FailureDoesNotAffectSharedCommit(t *testing.T) {
	t.Parallel()
	db, numbers, errRejected := openStore(t), store.Records[int]{Kind: "number"}, errors.New("rejected")
	var writers sync.WaitGroup
	for n := range 300 {
		writers.Go(func() {
			err := db.Write(func(tx *store.Tx) error {
				numbers.Append(tx, store.GlobalOwner, fmt.Sprint(n), n)
				switch n % 3 {
				case 1:
					return errRejected
				case 2:
					numbers.Append(tx, store.GlobalOwner, fmt.Sprint(n), n) // violates the primary key
				}
				return nil
			})
			if (err == nil) != (n%3 == 0) {
				t.Errorf("write %d: %v", n, err)
			}
		})
	}
	writers.Wait()
	assert.NoError(t, db.Read(t.Context(), func(tx *store.Tx) error {
		if all := numbers.List(tx, store.GlobalOwner); len(all) != 100 || slices.ContainsFunc(all, func(n int) bool { return n%3 != 0 }) {
			t.Errorf("stored: %v", all)
		}
		return nil
	}))
}

// Rare and common terms, and indexed and unindexed messages, use different strategies that must give the same result.
func TestSearch_PropertyMatchesFullScan(t *testing.T) {
	t.Parallel()
	db, random := openStore(t), rand.New(rand.NewPCG(1, 2))
	generateWord := func(length int) string {
		alphabet := []rune(`aAbéÉ東" *%_\`)
		var text strings.Builder
		for range length {
			text.WriteRune(alphabet[random.IntN(len(alphabet))])
		}
		return text.String()
	}
	texts := map[string]string{}
	for round := range 8 {
		assert.NoError(t, db.Write(func(tx *store.Tx) error {
			for n := range 60 {
				id := fmt.Sprintf("%04d", round*50+n) // the newest ten are replaced in the next round
				tx.DeleteThread(id)
				texts[id] = generateWord(30) + fmt.Sprint("era", round/5)
				details := store.Details{Source: protocol.SessionSourceName("cli")}
				tx.AddThread(&store.Thread{ID: id, Listed: true, CreatedMs: int64(round*50+n) / 3, Details: details}, &store.Head{},
					store.LeaseOwner{})
				tx.AddItem(id, store.Item{ItemRef: store.ItemRef{Ordinal: 1}, Body: []byte("{}"), Text: texts[id]})
			}
			return nil
		}))
		if round%2 == 0 {
			assert.NoError(t, db.RunMaintenance())
		}
		for n := range 25 {
			term := generateWord(1 + random.IntN(6))
			if n == 0 {
				term = "ERA0" // common, but only in old threads
			} else if n < 3 {
				term = "a1"[n-1:] // at the very end of a text
			}
			checkSearch(t, db, texts, term)
		}
	}
}

func checkSearch(t *testing.T, db *store.Store, texts map[string]string, term string) {
	t.Helper()
	const limit = 5
	var expected, actual []string
	for id, text := range texts {
		if strings.Contains(strings.ToLower(text), strings.ToLower(term)) {
			expected = append(expected, id)
		}
	}
	slices.Sort(expected)
	slices.Reverse(expected)
	assert.NoError(t, db.Read(t.Context(), func(tx *store.Tx) error {
		for _, thread := range tx.ListThreads(store.Query{Sort: store.ByCreation, Limit: limit, Term: term}) {
			actual = append(actual, thread.ID)
		}
		return nil
	}))
	assert.Equal(t, fmt.Sprintf("results for %q", term), actual, expected[:min(limit, len(expected))])
}

func TestDeletePartialThreads_AfterCreatorExits(t *testing.T) {
	t.Parallel()
	db := openStore(t)
	var transcript store.Transcript
	for ordinal := range int64(200) {
		transcript = append(transcript, store.Entry{Ordinal: ordinal + 1, History: []byte("{}")})
	}
	assert.NoError(t, db.CreateThread("complete", transcript, func(*store.Tx) error { return nil }))
	var creator sync.WaitGroup
	creator.Go(func() {
		_ = db.CreateThread("partial", transcript, func(*store.Tx) error {
			runtime.Goexit()
			return nil
		})
	})
	creator.Wait()
	sweep := func(beforeMs int64) (completeCount, partialCount int) {
		assert.NoError(t, db.Write(func(tx *store.Tx) error {
			tx.DeletePartialThreads(beforeMs)
			completeCount, partialCount = len(tx.ListRecentHistory("complete", 1000)), len(tx.ListRecentHistory("partial", 1000))
			return nil
		}))
		return completeCount, partialCount
	}
	_, partialCount := sweep(1)
	if partialCount == 0 {
		t.Error("a thread that may still be in creation was deleted")
	}
	completeCount, partialCount := sweep(store.MaxOrdinal)
	if completeCount != 200 || partialCount != 0 {
		t.Errorf("the complete thread has %d items and the partial one %d, expected 200 and 0", completeCount, partialCount)
	}
}

func TestCopy_RollsBackOnMismatch(t *testing.T) {
	t.Parallel()
	targetPath := filepath.Join(t.TempDir(), "target.sqlite")
	from, to := storetest.Open(t, filepath.Join(t.TempDir(), "source.sqlite")), storetest.Open(t, targetPath)
	defer from.Close()
	defer to.Close()
	assert.NoError(t, from.Write(func(tx *store.Tx) error {
		tx.AddHistory("a", 1, []byte("{}"))
		return nil
	}))
	target := storetest.OpenDatabase(t, targetPath)
	_, err := target.Exec("CREATE TRIGGER corrupt AFTER INSERT ON history BEGIN UPDATE history SET ordinal = 2; END")
	assert.NoError(t, err)
	_, err = store.Copy(from, to, func(store.Progress) {})
	assert.Contains(t, fmt.Sprint(err), "history differ")
	var rowCount int
	assert.NoError(t, target.QueryRow("SELECT count(*) FROM history").Scan(&rowCount))
	assert.Equal(t, "rows in the target", rowCount, 0)
}
