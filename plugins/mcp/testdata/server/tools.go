package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"spindle/sdk/protocol"
)

var (
	toolNames            = []string{"ask", "count", "crash", "echo", "fail", "grow", "hang", "spawn", "state"}
	callCount, listCount int
)

// listTools returns one of two pages of tools.
func listTools(cursor string) string {
	switch {
	case mode == "endless":
		return `{"nextCursor":"` + cursor + `x","tools":[]}`
	case mode == "tasks":
		return `{"tools":[{"name":"required","execution":{"taskSupport":"required"}},
			{"name":"optional","execution":{"taskSupport":"optional"}}]}`
	case cursor == "" || mode == "repeat":
		return `{"nextCursor":"2","_meta":{"page":1},"tools":[
			{"name":"look","description":"Looks.","inputSchema":{"type":"object","properties":{"z":{},"a":{}}},
				"annotations":{"readOnlyHint":true}},
			{"name":"widget","inputSchema":{"type":"object"},"_meta":{"ui":{"visibility":["app"]}}}]}`
	}
	mu.Lock()
	defer mu.Unlock()
	listCount++
	var tools []string
	for _, name := range toolNames {
		tools = append(tools, fmt.Sprintf(`{"name":%q,"inputSchema":{"type":"object"}}`, name))
	}
	for i := 0; mode == "many" && i < 100; i++ {
		tools = append(
			tools,
			fmt.Sprintf(
				`{"name":"tool%d","description":%q,"inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}`,
				i,
				strings.Repeat("word ", 80),
			),
		)
	}
	return `{"tools":[` + strings.Join(tools, ",") + `]}`
}

func callTool(params protocol.Raw) (string, error) {
	arguments := protocol.Member(params, "arguments")
	switch protocol.Text(protocol.Member(params, "name")) {
	case "ask":
		return forwardRequest(arguments), nil
	case "count":
		token := string(protocol.Member(protocol.Member(params, "_meta"), "progressToken"))
		notify("notifications/progress", `{"progressToken":%s,"progress":1,"message":"one"}`, token)
		notify("notifications/progress", `{"progressToken":%s,"progress":2,"total":2}`, token)
	case "crash":
		os.Exit(3)
	case "fail":
		return `{"isError":true,"content":[{"type":"text","text":"it broke"}]}`, nil
	case "grow":
		mu.Lock()
		toolNames = append(toolNames, "grown")
		mu.Unlock()
		notify("notifications/tools/list_changed", `{}`)
	case "hang":
		select {}
	case "spawn":
		sleeper := exec.Command("sleep", "600")
		sleeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		exitOnError(sleeper.Start())
		return newResult(fmt.Sprint(sleeper.Process.Pid)), nil
	case "state":
		return getState(), nil
	case "echo", "look":
	default:
		return "", &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "no such tool", Data: []byte(`[1]`)}
	}
	return newResult(string(params)), nil
}

// newResult returns a tool result with value as both its structured content and its text.
func newResult(value string) string {
	text, err := protocol.Marshal(value)
	exitOnError(err)
	return fmt.Sprintf(`{"content":[{"type":"text","text":%s}],"structuredContent":%s}`, string(text), value)
}

func getState() string {
	mu.Lock()
	defer mu.Unlock()
	callCount++
	cwd, err := os.Getwd()
	exitOnError(err)
	value, err := protocol.Marshal(
		map[string]any{
			"PID":              os.Getpid(),
			"Calls":            callCount,
			"Lists":            listCount,
			"Cancelled":        cancelledCount,
			"Cwd":              cwd,
			"Env":              os.Environ(),
			"InitializeParams": initializeParams,
		},
	)
	exitOnError(err)
	return newResult(string(value))
}

// forwardRequest sends the client the request in arguments, and returns the result or the error code.
func forwardRequest(arguments protocol.Raw) string {
	responses := make(chan *jsonrpc.Response, 1)
	mu.Lock()
	id, err := jsonrpc.MakeID(fmt.Sprint("ask", len(pendingResponses)))
	pendingResponses[id] = responses
	mu.Unlock()
	exitOnError(err)
	send(
		&jsonrpc.Request{
			ID:     id,
			Method: protocol.Text(protocol.Member(arguments, "method")),
			Params: []byte(protocol.Member(arguments, "params")),
		},
	)
	response := <-responses
	if failure, ok := errors.AsType[*jsonrpc.Error](response.Error); ok {
		return newResult(fmt.Sprint(failure.Code))
	}
	return newResult(string(response.Result))
}
