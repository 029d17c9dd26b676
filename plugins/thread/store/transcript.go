package store

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"spindle/sdk/services"
)

// A long transcript is written in several transactions, so that writes to other threads can interleave.
const (
	maxChunkEntries = 64
	maxChunkBytes   = 256 << 10
)

// Entry is a turn or an item or, if both are nil, an item of the model's history.
type Entry struct {
	Ordinal int64
	Turn    *Turn
	Context Context // of Turn
	Item    *Item
	History []byte
}

// Transcript is a conversation sorted by ordinal, in the form that a fork or an import copies.
type Transcript []Entry

// ReadTranscript returns the entries of a thread whose ordinals are less than before.
func (tx *Tx) ReadTranscript(threadID string, before int64) Transcript {
	span := Span{Through: before - 1}
	all := tx.QueryRows(func(e *Entry) []any { return []any{&e.Ordinal, &e.History} },
		"SELECT ordinal, body FROM history WHERE thread_id = $1 AND ordinal < $2", threadID, before)
	for i := range all {
		all[i].History = tx.inlineBlobs(all[i].History)
	}
	for _, turn := range tx.ListTurns(threadID, span) {
		all = append(all, Entry{Ordinal: turn.Ordinal, Turn: &turn, Context: tx.GetTurnContext(threadID, turn.Ordinal)})
	}
	for _, item := range tx.ListItems(threadID, span) {
		if item.CompletedMs != 0 && (item.Kind == KindPrompt || item.Kind == KindAnswer) {
			message, err := item.Decode()
			tx.Fail(err)
			item.Text = services.GetMessageText(message)
		}
		all = append(all, Entry{Ordinal: item.Ordinal, Item: &item})
	}
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Compare(a.Ordinal, b.Ordinal) })
	return all
}

// AddTranscript stores entries in a thread.
func (tx *Tx) AddTranscript(threadID string, transcript Transcript) {
	for _, entry := range transcript {
		switch {
		case entry.Turn != nil:
			tx.AddTurn(threadID, *entry.Turn, entry.Context)
		case entry.Item != nil:
			tx.AddItem(threadID, *entry.Item)
		default:
			tx.AddHistory(threadID, entry.Ordinal, entry.History)
		}
	}
}

// CreateThread stores the transcript of a new thread. add runs in the last transaction and must add the thread, which is
// invisible until then.
func (s *Store) CreateThread(threadID string, transcript Transcript, add func(*Tx) error) error {
	for chunkIndex := 0; ; chunkIndex++ {
		chunk := transcript.firstChunk()
		transcript = transcript[len(chunk):]
		err := s.Write(func(tx *Tx) error {
			tx.AddTranscript(threadID, chunk)
			if len(transcript) > 0 {
				partialThreads.Put(tx, threadID, "", time.Now().UnixMilli())
				return nil
			}
			if chunkIndex > 0 {
				partialThreads.Delete(tx, threadID, "")
			}
			return add(tx)
		})
		if err != nil && chunkIndex > 0 {
			return errors.Join(err, s.Write(func(tx *Tx) error {
				tx.DeleteThread(threadID)
				return nil
			}))
		}
		if err != nil || len(transcript) == 0 {
			return err
		}
	}
}

func (t Transcript) firstChunk() Transcript {
	size := 0
	for i, entry := range t {
		if i == maxChunkEntries || size >= maxChunkBytes {
			return t[:i]
		}
		size += len(entry.History)
		if entry.Item != nil {
			size += len(entry.Item.Body)
		}
	}
	return t
}
