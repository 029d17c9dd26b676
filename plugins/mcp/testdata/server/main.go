// Command server is an MCP server on stdio for tests. Its tools are in tools.go.
//
// MODE selects a fault:
//   - hang: never responds to initialize
//   - junk: also prints lines that are not messages
//   - ignore-signals: keeps running after EOF on stdin and after SIGTERM
//   - stop-reading: stops reading stdin after listing its tools
//   - endless: the tool list has no last page
//   - repeat: each list repeats its first page and cursor
//   - tasks: lists tools that run as tasks
//   - flood: the first output line has no end
//   - many: lists 100 more tools
//
// Like many servers of its protocol version, it exits on server/discover. Its instructions are the value of INSTRUCTIONS.
// It appends its pid to the file named by STARTS. If REQUIRED_FILE names a missing file, it exits and prints the value of PASS.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"spindle/sdk/protocol"
)

var (
	mode = os.Getenv("MODE")
	conn mcp.Connection

	mu               sync.Mutex
	initializeParams protocol.Raw
	cancelledCount   int
	pendingResponses = map[jsonrpc.ID]chan *jsonrpc.Response{}
)

func main() {
	initialize()
	for {
		message, err := conn.Read(context.Background())
		if err != nil {
			break
		}
		switch message := message.(type) {
		case *jsonrpc.Response:
			mu.Lock()
			pendingResponses[message.ID] <- message
			mu.Unlock()
		case *jsonrpc.Request:
			if message.IsCall() {
				go respond(message)
			} else if message.Method == "notifications/cancelled" {
				mu.Lock()
				cancelledCount++
				mu.Unlock()
			}
			if mode == "stop-reading" && protocol.Member(message.Params, "cursor") != nil {
				time.Sleep(time.Hour)
			}
		}
	}
	if mode == "ignore-signals" {
		time.Sleep(time.Hour)
	}
}

func initialize() {
	if mode == "ignore-signals" {
		signal.Ignore(syscall.SIGTERM)
	}
	if path := os.Getenv("STARTS"); path != "" {
		file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		exitOnError(err)
		fmt.Fprintln(file, os.Getpid())
	}
	if path := os.Getenv("REQUIRED_FILE"); path != "" {
		if _, err := os.Stat(path); err != nil {
			log.Fatalf("required file is missing; PASS is %s", os.Getenv("PASS"))
		}
	}
	for mode == "flood" {
		fmt.Print(strings.Repeat("x", 1<<20))
	}
	if mode == "hang" {
		time.Sleep(time.Hour)
	}
	var err error
	conn, err = (&mcp.StdioTransport{}).Connect(context.Background())
	exitOnError(err)
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func send(message jsonrpc.Message) {
	if mode == "junk" {
		fmt.Print("starting up\r\n\n{\"level\":\"info\"}\n{broken\n\xff\xfe\n[1]\n" + `{"jsonrpc":"2.0","id":999,"result":{}}` + "\n")
	}
	exitOnError(conn.Write(context.Background(), message))
}

func notify(method, format string, args ...any) {
	send(&jsonrpc.Request{Method: method, Params: fmt.Appendf(nil, format, args...)})
}

func respond(request *jsonrpc.Request) {
	result, err := handle(request, protocol.Raw(request.Params))
	response := &jsonrpc.Response{ID: request.ID, Error: err}
	if err == nil {
		response.Result = []byte(result)
	}
	send(response)
}

func handle(request *jsonrpc.Request, params protocol.Raw) (string, error) {
	switch request.Method {
	case "initialize":
		mu.Lock()
		defer mu.Unlock()
		initializeParams = params
		return `{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true},"resources":{}},` +
			fmt.Sprintf(`"serverInfo":{"name":"fixture","version":"1"},"instructions":%q}`, os.Getenv("INSTRUCTIONS")), nil
	case "server/discover":
		log.Fatal("expected initialize")
	case "tools/list":
		return listTools(protocol.Text(protocol.Member(params, "cursor"))), nil
	case "tools/call":
		return callTool(params)
	case "resources/list":
		if mode == "repeat" {
			return `{"resources":[{"name":"note","uri":"note://a"}],"nextCursor":"8"}`, nil
		}
		return `{"resources":[{"name":"note","uri":"note://a"}]}`, nil
	case "resources/read":
		if protocol.Text(protocol.Member(params, "uri")) != "note://a" {
			return "", &jsonrpc.Error{Code: -32002, Message: "no such note", Data: []byte(`{"hint":1}`)}
		}
		return `{"contents":[{"uri":"note://a","text":"noted"}]}`, nil
	case "events/stream":
		return streamEvents(request.ID.Raw(), params)
	}
	return "", &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "unknown method"}
}

// streamEvents sends one event that contains the request's params. The event name selects what follows.
func streamEvents(id any, params protocol.Raw) (string, error) {
	name := protocol.Text(protocol.Member(params, "name"))
	meta := fmt.Sprintf(`"_meta":{"io.modelcontextprotocol/subscriptionId":%v}`, id)
	if name == "unknown" {
		return "", &jsonrpc.Error{Code: -32023, Message: "no such event"}
	}
	if name != "silent" {
		notify("notifications/events/active", `{%s}`, meta)
		notify("notifications/events/event", `{"cursor":"c1","data":%s,%s}`, string(params), meta)
	}
	if name == "terminated" {
		notify("notifications/events/terminated", `{%s}`, meta)
	}
	if name == "dropped" && !strings.Contains(string(params), "c1") {
		return "{}", nil
	}
	select {}
}
