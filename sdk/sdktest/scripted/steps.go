package scripted

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"

	"spindle/sdk/protocol"
)

// Step is one part of a response. After the last, the response completes.
type Step func(*Response)

// Response is a response being written.
type Response struct {
	model        *Model
	writer       http.ResponseWriter
	stream       *bufio.Writer
	disconnected <-chan struct{}
	totalTokens  int64
	ended        bool
}

// Event writes one server-sent event. members is the rest of its JSON object.
func (r *Response) Event(kind, members string) {
	if r.stream == nil {
		r.writer.Header().Set("Content-Type", "text/event-stream")
		r.stream = bufio.NewWriterSize(r.writer, 16<<10)
		r.Event("response.created", `"response":{"id":"resp"}`)
	}
	for _, part := range [...]string{"event: ", kind, "\ndata: {\"type\":\"", kind, `",`, members, "}\n\n"} {
		_, _ = r.stream.WriteString(part) // the client may have disconnected
	}
}

func (r *Response) flush() {
	if r.stream == nil {
		return
	}
	if err := r.stream.Flush(); err == nil {
		r.writer.(http.Flusher).Flush()
	}
}

func (r *Response) complete() {
	usage := fmt.Sprintf(`{"input_tokens":%d,"output_tokens":30,"total_tokens":%d}`, r.totalTokens-30, r.totalTokens)
	r.Event("response.completed", `"response":{"id":"resp","usage":`+usage+`}`)
	_ = r.stream.Flush() // the client may have disconnected
}

func (r *Response) newID(prefix string) string {
	return fmt.Sprintf("%s_%d", prefix, r.model.lastID.Add(1))
}

func encodeJSON(value any) string {
	data, err := protocol.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

// Say streams a message, one delta for each argument.
func Say(deltas ...string) Step {
	return func(r *Response) {
		id := r.startMessage(deltas)
		const format = `"item":{"type":"message","id":%q,"role":"assistant","content":[{"type":"output_text","text":%s}]}`
		r.Event("response.output_item.done", fmt.Sprintf(format, id, encodeJSON(strings.Join(deltas, ""))))
	}
}

// StartMessage streams the start of a message that never ends. Follow it with [Hold] or [Cut].
func StartMessage(deltas ...string) Step { return func(r *Response) { r.startMessage(deltas) } }

func (r *Response) startMessage(deltas []string) string {
	id := r.newID("msg")
	r.Event("response.output_item.added", fmt.Sprintf(`"item":{"type":"message","id":%q,"role":"assistant","content":[]}`, id))
	for _, delta := range deltas {
		r.Event("response.output_text.delta", `"item_id":"`+id+`","delta":`+encodeJSON(delta))
	}
	return id
}

// Reason streams a reasoning item with a summary.
func Reason(summary string) Step {
	return func(r *Response) {
		id := r.newID("rs")
		r.Event("response.output_item.added", fmt.Sprintf(`"item":{"type":"reasoning","id":%q,"summary":[]}`, id))
		r.Event("response.reasoning_summary_part.added", fmt.Sprintf(`"item_id":%q,"summary_index":0`, id))
		r.Event("response.reasoning_summary_text.delta", fmt.Sprintf(`"item_id":%q,"summary_index":0,"delta":%s`, id, encodeJSON(summary)))
		const format = `"item":{"type":"reasoning","id":%q,"summary":[{"type":"summary_text","text":%s}],"encrypted_content":"sealed"}`
		r.Event("response.output_item.done", fmt.Sprintf(format, id, encodeJSON(summary)))
	}
}

// CallTool calls a function with arguments in JSON.
func CallTool(name, arguments string) Step {
	return func(r *Response) {
		const format = `{"type":"function_call","call_id":%q,"name":%q,"arguments":%s}`
		Output(fmt.Sprintf(format, r.newID("call"), name, encodeJSON(arguments)))(r)
	}
}

// Run calls exec_command in a shell that reads no profile.
func Run(command string) Step {
	return CallTool("exec_command", fmt.Sprintf(`{"cmd":%s,"login":false}`, encodeJSON(command)))
}

// RunEscalated is like [Run], but requests execution outside the sandbox.
func RunEscalated(command string) Step {
	const format = `{"cmd":%s,"login":false,"sandbox_permissions":"require_escalated","justification":"the script says so"}`
	return CallTool("exec_command", fmt.Sprintf(format, encodeJSON(command)))
}

// Patch calls apply_patch as a custom tool.
func Patch(patch string) Step {
	return func(r *Response) {
		const format = `{"type":"custom_tool_call","call_id":%q,"name":"apply_patch","input":%s}`
		Output(fmt.Sprintf(format, r.newID("call"), encodeJSON(patch)))(r)
	}
}

// Output sends any finished output item.
func Output(item string) Step { return Event("response.output_item.done", `"item":`+item) }

// Event sends any event; see [Response.Event].
func Event(kind, members string) Step { return func(r *Response) { r.Event(kind, members) } }

// Tokens sets the total token count that the response reports.
func Tokens(total int64) Step { return func(r *Response) { r.totalTokens = total } }

// Hold flushes the events written so far, and blocks until release is closed or the client disconnects. With a nil
// channel it blocks until the client disconnects.
func Hold(release <-chan struct{}) Step {
	return func(r *Response) {
		r.flush()
		select {
		case <-release:
		case <-r.disconnected:
			r.ended = true
		}
	}
}

// Cut ends the stream before the response is complete.
func Cut() Step {
	return func(r *Response) {
		r.flush()
		r.ended = true
	}
}

// Status responds with an HTTP error. headers are alternating names and values.
func Status(code int, body string, headers ...string) Step {
	return func(r *Response) {
		for i := 0; i+1 < len(headers); i += 2 {
			r.writer.Header().Set(headers[i], headers[i+1])
		}
		r.writer.WriteHeader(code)
		_, _ = r.writer.Write([]byte(body)) // the client may have disconnected
		r.ended = true
	}
}
