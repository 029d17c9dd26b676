package codex

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"spindle/sdk/protocol"
)

// record is one line of a rollout.
type record struct {
	Timestamp time.Time    `json:"timestamp"`
	Type      string       `json:"type"`
	Payload   protocol.Raw `json:"payload"`
}

// meta is the first record's payload.
type meta struct {
	SessionID        string       `json:"session_id"`
	Timestamp        time.Time    `json:"timestamp"`
	Cwd              string       `json:"cwd"`
	Originator       *string      `json:"originator"`
	CliVersion       string       `json:"cli_version"`
	Source           protocol.Raw `json:"source"`
	ThreadSource     *string      `json:"thread_source"`
	ModelProvider    *string      `json:"model_provider"`
	HistoryMode      string       `json:"history_mode"`
	ForkedFromID     *string      `json:"forked_from_id"`
	ParentThreadID   *string      `json:"parent_thread_id"`
	Attached         bool         `json:"attached_thread"`
	DynamicTools     protocol.Raw `json:"dynamic_tools"`
	BaseInstructions protocol.Raw `json:"base_instructions"`

	Git *struct {
		Commit *string `json:"commit_hash"`
		Branch *string `json:"branch"`
		Origin string  `json:"repository_url"`
	} `json:"git"`

	Base *historyBase `json:"history_base"`
}

// historyBase identifies the prefix of another rollout that a rollout continues.
type historyBase struct {
	RolloutID string `json:"thread_id"`
	End       int64  `json:"end_byte_offset"`
}

// replayRollout replays the rollouts that file continues, oldest first, and then file itself.
func (index *homeIndex) replayRollout(file rollout) (*conversation, error) {
	type part struct {
		path string
		end  int64
	}
	parts, seen := []part{{file.path, math.MaxInt64}}, map[string]bool{file.id: true}
	newest, err := readMeta[meta](file.path)
	for metadata := newest; err == nil && metadata.Base != nil; {
		base, found := index.byID[metadata.Base.RolloutID]
		if !found || seen[base.id] {
			return nil, fmt.Errorf("the log's history begins in rollout %s, which is missing or refers back to it", metadata.Base.RolloutID)
		}
		parts, seen[base.id] = append(parts, part{base.path, metadata.Base.End}), true
		metadata, err = readMeta[meta](base.path)
	}
	if err != nil {
		return nil, err
	}
	replayed := newConversation(file.threadID, newest)
	for _, p := range slices.Backward(parts) {
		if err := forEachLine(p.path, p.end, replayed.addLine); err != nil {
			return nil, err
		}
	}
	return replayed, nil
}

func readMeta[T any](path string) (metadata T, err error) {
	var first record
	err = forEachLine(path, math.MaxInt64, func(line []byte, _ bool) bool {
		_ = protocol.Unmarshal(line, &first) // the type check below rejects a malformed record
		return false
	})
	if err != nil {
		return metadata, err
	}
	if first.Type != "session_meta" {
		return metadata, errors.New("the log does not begin with a session_meta record")
	}
	if err := protocol.Unmarshal(first.Payload, &metadata); err != nil {
		return metadata, fmt.Errorf("the log's session_meta record is malformed: %w", err)
	}
	return metadata, nil
}

// forEachLine visits each non-blank line in the first byteLimit bytes of a log, until visit returns false. complete is
// false for a last line without a line break.
func forEachLine(path string, byteLimit int64, visit func(line []byte, complete bool) (more bool)) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // opening a FIFO would block
		return errors.New("the log is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var content io.Reader = file
	if isCompressed(path) {
		decoder, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		content = decoder
	}
	for reader := bufio.NewReaderSize(io.LimitReader(content, byteLimit), 64<<10); ; {
		line, err := reader.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		line = trimLine(line)
		if len(line) > 0 && !visit(line, err == nil) || err != nil {
			return nil
		}
	}
}
