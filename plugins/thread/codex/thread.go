package codex

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"

	"spindle/internal/gitcmd"
	"spindle/plugins/thread/store"
	"spindle/sdk/protocol"
)

// convertedThread is a conversation converted to the store's types.
type convertedThread struct {
	record     store.Thread
	head       store.Head
	settings   store.Settings
	transcript store.Transcript

	// digest is a hash of the turns and their items.
	digest string
}

func (c *conversation) buildThread() (*convertedThread, error) {
	t := &convertedThread{record: c.buildRecord(), settings: store.Settings{Seed: c.settings.buildSeed(&c.meta)}}
	seed := t.settings.Seed
	t.record.Provider, t.record.Model, t.record.Effort = cmp.Or(protocol.Deref(seed.ModelProvider), "openai"), seed.Model, seed.Effort
	t.record.Cwd = protocol.Deref(seed.Cwd)
	if !filepath.IsAbs(t.record.Cwd) { // for example, a Windows path
		t.record.Cwd, seed.Cwd = "/", nil
	}
	t.addHistory(&c.preamble)
	for _, turn := range c.turns {
		if err := t.addTurn(turn); err != nil {
			return nil, err
		}
	}
	digest := sha256.New()
	for _, entry := range t.transcript {
		if entry.Turn != nil {
			digest.Write(entry.Turn.Body)
		} else if entry.Item != nil {
			digest.Write(entry.Item.Body)
		}
	}
	t.digest, t.head.Epoch, t.head.Prompted = hex.EncodeToString(digest.Sum(nil)), protocol.NewID(), t.record.Listed
	return t, nil
}

func (c *conversation) buildRecord() store.Thread {
	metadata, createdMs := &c.meta, max(0, c.meta.Timestamp.UnixMilli())
	record := store.Thread{ID: c.threadID, CreatedMs: createdMs, UpdatedMs: max(createdMs, c.updatedMs), RecencyMs: createdMs,
		Details: store.Details{
			SessionID: cmp.Or(metadata.SessionID,
				c.threadID),
			Source:       convertSource(metadata.Source),
			HistoryMode:  protocol.ThreadHistoryModePaginated,
			CliVersion:   metadata.CliVersion,
			Originator:   metadata.Originator,
			ThreadSource: metadata.ThreadSource,
			ForkedFromID: metadata.ForkedFromID,
		}}
	record.ParentID = cmp.Or(metadata.ParentThreadID, protocol.NullIfZero(record.Spawn().ParentThreadID))
	if protocol.Deref(record.ParentID) == c.threadID {
		record.ParentID = nil
	}
	if metadata.Attached {
		record.AttachedTo = metadata.ForkedFromID
	}
	if metadata.Git != nil {
		record.Git = &protocol.GitInfo{
			Sha: metadata.Git.Commit, Branch: metadata.Git.Branch,
			OriginURL: protocol.NullIfZero(gitcmd.WithoutCredentials(metadata.Git.Origin)),
		}
	}
	return record
}

func convertSource(stored protocol.Raw) (source protocol.SessionSource) {
	if protocol.IsNull(stored) {
		return protocol.SessionSourceName("cli") // logs without a source predate all other sources
	}
	if protocol.Text(stored) == "mcp" {
		return protocol.SessionSourceName("appServer")
	}
	if subAgent := protocol.Member(stored, "subagent"); subAgent != nil {
		stored = encode(object{"subAgent": subAgent})
	}
	if err := protocol.Decode(stored, &source); err != nil {
		return protocol.SessionSourceName("unknown")
	}
	return source
}

func (t *convertedThread) addTurn(from *turn) error {
	body, err := protocol.Marshal(from.Turn)
	if err != nil {
		return err
	}
	stored := &store.Turn{ID: from.ID, Ordinal: t.head.AllocateOrdinal(), Body: body}
	t.transcript = append(t.transcript, store.Entry{Ordinal: stored.Ordinal, Turn: stored, Context: t.head.Context})
	for _, item := range from.items {
		encoded, err := store.NewItem(t.head.AllocateOrdinal(), from.ID, item)
		if err != nil {
			return err
		}
		if encoded.Kind == store.KindPrompt && !t.record.Listed {
			t.record.SetPreview(encoded.Text)
		}
		t.transcript = append(t.transcript, store.Entry{Ordinal: encoded.Ordinal, Item: &encoded})
	}
	t.addHistory(from)
	stored.Last, t.record.RecencyMs = t.head.Ordinal, max(t.record.RecencyMs, from.startedMs)
	return nil
}

func (t *convertedThread) addHistory(from *turn) {
	context, history := &t.head.Context, from.history
	if from.compactedAt >= 0 { // a fork or revert starts at a turn boundary, so earlier items are unreachable
		context.HistoryLength, history = 0, history[from.compactedAt:]
	}
	for _, item := range history {
		t.transcript = append(t.transcript, store.Entry{Ordinal: t.head.AllocateOrdinal(), History: item})
	}
	context.HistoryLength += len(history)
	if from.usage != nil {
		context.Usage, context.UsageTurnID = from.usage, from.ID
	}
}
