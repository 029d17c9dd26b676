// Package terminal displays a turn and prompts the user for its approvals.
package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/term"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
)

// Screen prints the agent's messages to the answer stream, and everything else to the status stream.
type Screen struct {
	// Ended receives the turn of the thread passed to SetThread when the turn completes.
	Ended chan protocol.Turn

	requests chan client.Message

	isAnswerTerminal, isStatusTerminal bool

	mu              sync.Mutex
	answer, status  io.Writer
	threadID        string
	openLineWriter  io.Writer                              // the writer whose last line has no newline yet, or nil
	streamedItemIDs map[string]bool                        // ids of the items whose text arrived as deltas
	patches         map[string][]protocol.FileUpdateChange // changes of the file change items in progress, by item id
}

// maxQueuedRequests exceeds the number of requests that a turn can have pending.
const maxQueuedRequests = 1024

// New returns a screen that reads approval decisions from the controlling terminal.
func New(answer, status *os.File) *Screen {
	return &Screen{
		Ended: make(chan protocol.Turn, 1), requests: make(chan client.Message, maxQueuedRequests),
		answer: answer, status: status, streamedItemIDs: map[string]bool{}, patches: map[string][]protocol.FileUpdateChange{},
		isAnswerTerminal: term.IsTerminal(int(answer.Fd())), isStatusTerminal: term.IsTerminal(int(status.Fd())),
	}
}

// SetThread sets the main thread. Messages of other threads, such as sub-agents, go to the status stream.
func (s *Screen) SetThread(threadID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.threadID = threadID
}

// HandleMessage displays a notification, or queues a request for [Screen.HandleRequests].
func (s *Screen) HandleMessage(message client.Message) {
	if message.IsRequest() {
		s.requests <- message
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if event, ok := client.As(message, protocol.ItemAgentMessageDeltaEvent); ok {
		s.streamedItemIDs[event.ItemID] = true
		s.write(s.getMessageWriter(event.ThreadID), event.Delta)
	} else if event, ok := client.As(message, protocol.ItemCommandExecutionOutputDeltaEvent); ok {
		s.streamedItemIDs[event.ItemID] = true
		s.write(s.status, event.Delta)
	} else if event, ok := client.As(message, protocol.ItemStartedEvent); ok {
		s.printItemStarted(event.Item)
	} else if event, ok := client.As(message, protocol.ItemCompletedEvent); ok {
		s.printItemCompleted(event)
	} else if event, ok := client.As(message, protocol.TurnPlanUpdatedEvent); ok {
		for _, step := range event.Plan {
			s.printLine("plan: [%s] %s", step.Status, step.Step)
		}
	} else if event, ok := client.As(message, protocol.ErrorEvent); ok && event.WillRetry {
		s.printLine("%s %s", event.Error.Message, protocol.Deref(event.Error.AdditionalDetails))
	} else if event, ok := client.As(message, protocol.WarningEvent); ok {
		s.printLine("warning: %s", event.Message)
	} else if event, ok := client.As(message, protocol.ConfigWarningEvent); ok {
		s.printLine("warning: %s %s", event.Summary, protocol.Deref(event.Details))
	} else if event, ok := client.As(message, protocol.TurnCompletedEvent); ok && event.ThreadID == s.threadID && len(s.Ended) == 0 {
		s.endLine()
		s.Ended <- event.Turn
	}
}

func (s *Screen) getMessageWriter(threadID string) io.Writer {
	if threadID == s.threadID {
		return s.answer
	}
	return s.status
}

func (s *Screen) printItemStarted(item protocol.ThreadItem) {
	switch item := item.(type) {
	case *protocol.ThreadItemCommandExecution:
		s.printLine("$ %s", item.Command)
	case *protocol.ThreadItemFileChange:
		s.patches[item.ID] = item.Changes
		for _, change := range item.Changes {
			s.printLine("%s", formatDiff(change))
		}
	case *protocol.ThreadItemMcpToolCall:
		s.printLine("tool: %s/%s %s", item.Server, item.Tool, string(item.Arguments))
	case *protocol.ThreadItemDynamicToolCall:
		s.printLine("tool: %s %s", item.Tool, string(item.Arguments))
	case *protocol.ThreadItemContextCompaction:
		s.printLine("compacting the history")
	}
}

func (s *Screen) printItemCompleted(event protocol.ItemCompletedNotification) {
	switch item := event.Item.(type) {
	case *protocol.ThreadItemAgentMessage:
		if !s.streamedItemIDs[item.ID] {
			s.write(s.getMessageWriter(event.ThreadID), item.Text)
		}
		s.endLine()
	case *protocol.ThreadItemCommandExecution:
		if !s.streamedItemIDs[item.ID] {
			s.write(s.status, protocol.Deref(item.AggregatedOutput))
		}
		if item.ExitCode == nil {
			s.printLine("[%s]", item.Status)
		} else if *item.ExitCode != 0 {
			s.printLine("[exit code %d]", *item.ExitCode)
		}
	case *protocol.ThreadItemFileChange:
		delete(s.patches, item.ID)
		s.printLine("[patch %s]", item.Status)
	case *protocol.ThreadItemWebSearch:
		s.printLine("searched: %s", item.Query)
	}
}

func formatDiff(change protocol.FileUpdateChange) string {
	verb, linePrefix := "update", ""
	switch change.Kind.(type) {
	case *protocol.PatchChangeKindAdd:
		verb, linePrefix = "add", "+"
	case *protocol.PatchChangeKindDelete:
		verb, linePrefix = "delete", "-"
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s\n", verb, change.Path)
	for line := range strings.Lines(change.Diff) {
		text.WriteString(linePrefix + line)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

func (s *Screen) printLine(format string, args ...any) {
	s.endLine()
	s.write(s.status, fmt.Sprintf(format+"\n", args...))
}

func (s *Screen) write(writer io.Writer, text string) {
	if text == "" {
		return
	}
	if s.openLineWriter != writer {
		s.endLine()
	}
	if writer == s.answer && !s.isAnswerTerminal {
		fmt.Fprint(writer, replaceEscapes(text))
	} else {
		fmt.Fprint(writer, Sanitize(text))
	}
	s.openLineWriter = writer
	if strings.HasSuffix(text, "\n") {
		s.openLineWriter = nil
	}
}

func (s *Screen) endLine() {
	if s.openLineWriter != nil {
		fmt.Fprintln(s.openLineWriter)
		s.openLineWriter = nil
	}
}

// replaceEscapes replaces only ESC and the C1 controls, which start escape sequences.
// In a pipe or a file, every other character is data.
func replaceEscapes(text string) string {
	return strings.Map(func(r rune) rune {
		if r == 0x1b || 0x80 <= r && r <= 0x9f {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Sanitize replaces control and bidirectional characters, with which a model or a command could hide part of an approval prompt.
func Sanitize(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}
