package envelope

import (
	"bytes"
	"testing"

	"spindle/sdk/protocol"
)

// For any input, a reply that echoes its id is one line of valid JSON.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"id":1,"method":"a","params":{}}`, "\uFEFF{\"id\":\"\xff\u2028\",\"meth", `{"id":1e3}`, `{"result":null,"id":"\ud800"}`, `[`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		message := Parse(line)
		if message.Params != nil && !message.Params.IsValid(protocol.Lenient) {
			t.Errorf("the params %q are not JSON", message.Params)
		}
		if message.ID == nil {
			return
		}
		reply := (&Outgoing{ID: message.ID, Payload: protocol.Raw("{}")}).Append(nil)
		if !protocol.Raw(reply).IsValid() || bytes.ContainsAny(reply, "\n\r\u2028\u2029") {
			t.Errorf("the reply to %q is %q", line, reply)
		}
	})
}
