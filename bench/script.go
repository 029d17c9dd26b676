package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"uuid"

	"spindle/sdk/client"
	"spindle/sdk/protocol"
	"spindle/sdk/sdktest/scripted"
)

// A script has one step per line. $NAME expands to a variable, and $PASS is unique to each pass:
//
//	METHOD PARAMS        times a request
//	~METHOD PARAMS       sends a request without timing it
//	!METHOD PARAMS       times a request that must be rejected
//	&METHOD PARAMS       sends a request without waiting for the response
//	... => NOTIFICATION  also waits for this notification, and includes the wait in the time
//	... -> NAME PATH     stores the result's member at PATH in $NAME
//	... # LABEL          appends LABEL to the row's name
//	await                waits for the turn of $THREAD to complete
//	hold                 makes the model's responses block
//	say                  makes the model respond normally
//	run COMMAND          makes the model's next response run COMMAND
//
//go:embed scripts
var scripts embed.FS

// requestDelay precedes each request, so that background work of the previous request is not timed with it.
const requestDelay = 5 * time.Millisecond

type variables map[string]string

// scriptRunner runs a script on one server.
type scriptRunner struct {
	*target
	server    *server
	variables variables
	awaited   atomic.Pointer[awaitedNotification]
}

// awaitedNotification is the notification that a step waits for.
type awaitedNotification struct {
	method     string
	onReceived func()
}

// runScript runs the named script passCount times, and records each row's median.
func (t *target) runScript(s *server, name string, passCount int, initialVariables variables) {
	runner := &scriptRunner{target: t, server: s, variables: initialVariables}
	runner.variables["WORK"] = t.work
	s.onMessage.Store(new(func(message client.Message) {
		if awaited := runner.awaited.Load(); awaited != nil && awaited.method == message.Method {
			awaited.onReceived()
		}
	}))
	durationsByRow := map[string][]time.Duration{}
	var rowNames []string
	for range passCount {
		runner.variables["PASS"] = uuid.New().String()
		for line := range strings.Lines(string(must(scripts.ReadFile("scripts/" + name + ".txt")))) {
			row, duration := runner.runStep(strings.TrimSpace(line))
			if row == "" {
				continue
			}
			if durationsByRow[row] == nil {
				rowNames = append(rowNames, row)
			}
			durationsByRow[row] = append(durationsByRow[row], duration)
		}
	}
	for _, row := range rowNames {
		t.recordTime(row, 1, computePercentile(durationsByRow[row], 50))
	}
}

// runStep runs one line. It returns an empty row for a line that is not timed.
func (runner *scriptRunner) runStep(line string) (row string, duration time.Duration) {
	switch {
	case line == "", line[0] == '#':
	case line == "await":
		runner.server.awaitTurn(runner.variables["THREAD"])
	case line == "hold":
		runner.model.Script(func(scripted.Request) []scripted.Step {
			return []scripted.Step{scripted.StartMessage("Wait"), scripted.Hold(nil)}
		})
	case line == "say":
		runner.setModelReply("Done.")
	case strings.HasPrefix(line, "run "):
		runner.model.Reply(scripted.Run(strings.TrimPrefix(line, "run ")))
	default:
		return runner.runRequest(line)
	}
	return "", 0
}

func (runner *scriptRunner) runRequest(line string) (row string, duration time.Duration) {
	line, label, _ := strings.Cut(line, " # ")
	line, capture, _ := strings.Cut(line, " -> ")
	line, notification, _ := strings.Cut(line, " => ")
	prefixedMethod, template, _ := strings.Cut(line, " ")
	method := strings.TrimLeft(prefixedMethod, "~!&")
	params := protocol.Raw(os.Expand(template, func(name string) string { return runner.variables[name] }))

	time.Sleep(requestDelay)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	notified, onReceived := context.WithCancel(ctx)
	defer onReceived()
	runner.awaited.Store(&awaitedNotification{notification, onReceived})
	start := time.Now()
	pending := must(runner.server.Begin(method, params))
	if prefixedMethod[0] == '&' {
		return "", 0
	}
	result, err := pending.Wait(ctx)
	if err == nil && notification != "" {
		<-notified.Done()
		err = ctx.Err()
	}
	if _, isRejected := errors.AsType[*protocol.Error](err); prefixedMethod[0] == '!' {
		assertEqual(method+" is rejected", isRejected, true)
		label = "rejected"
	} else if err != nil {
		abortOnError(fmt.Errorf("%s: %w", method, err))
	}
	duration = time.Since(start)

	if variable, path, ok := strings.Cut(capture, " "); ok {
		runner.variables[variable] = getTextAtPath(result, path)
	}
	if prefixedMethod[0] == '~' {
		return "", 0
	}
	return strings.TrimSuffix("`"+method+"`, "+label, ", "), duration
}

func getTextAtPath(value protocol.Raw, path string) string {
	for key := range strings.SplitSeq(path, ".") {
		if index, err := strconv.Atoi(key); err == nil {
			var list []protocol.Raw
			abortOnError(protocol.Unmarshal(value, &list))
			value = list[index]
		} else {
			value = protocol.Member(value, key)
		}
	}
	return protocol.Text(value)
}
