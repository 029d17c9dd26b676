// Command audit logs each command and patch of the agent as a line of JSON.
//
//	audit: {command: [./audit], settings: {file: /var/log/spindle-audit.jsonl}}
package main

import (
	"context"
	"os"
	"time"

	"spindle/sdk"
	"spindle/sdk/protocol"
)

type entry struct {
	Time     time.Time `json:"time"`
	ThreadID string    `json:"threadId"`
	Status   string    `json:"status"`
	Command  string    `json:"command,omitzero"`
	Paths    []string  `json:"paths,omitzero"`
}

func main() {
	p := sdk.NewPlugin("audit")
	var log *os.File
	p.OnStart(func(context.Context) (err error) {
		var settings struct {
			File string `json:"file"`
		}
		if err := p.Settings(&settings); err != nil {
			return err
		}
		log, err = os.OpenFile(settings.File, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		return err
	})
	sdk.Watch(p, protocol.ItemCompletedEvent, func(_ context.Context, completed protocol.ItemCompletedNotification) {
		if err := writeEntry(log, completed); err != nil {
			p.Log().Error("cannot write the audit log", "error", err)
		}
	})
	sdk.Serve(p)
}

func writeEntry(log *os.File, completed protocol.ItemCompletedNotification) error {
	e := entry{Time: time.UnixMilli(completed.CompletedAtMs).UTC(), ThreadID: completed.ThreadID}
	switch item := completed.Item.(type) {
	case *protocol.ThreadItemCommandExecution:
		e.Status, e.Command = string(item.Status), item.Command
	case *protocol.ThreadItemFileChange:
		e.Status = string(item.Status)
		for _, change := range item.Changes {
			e.Paths = append(e.Paths, change.Path)
		}
	default:
		return nil
	}
	line, err := protocol.Marshal(e)
	if err == nil {
		_, err = log.Write(append(line, '\n'))
	}
	return err
}
