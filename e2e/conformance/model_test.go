package conformance

import (
	"fmt"
	"strconv"
	"strings"

	"spindle/internal/assert"
	"spindle/sdk/sdktest/scripted"
)

func (r *scenarioRun) parseModelSteps(s step) (steps []scripted.Step) {
	for text := range strings.SplitSeq(r.names.expand(s.rest), " | ") {
		steps = append(steps, r.parseModelStep(strings.Cut(text, " ")))
	}
	return steps
}

// parseModelStep returns one step of a model response. In a message, ¦ separates the deltas.
func (r *scenarioRun) parseModelStep(verb, rest string, _ bool) scripted.Step {
	lines := strings.ReplaceAll(rest, `\n`, "\n")
	first, remainder, _ := strings.Cut(rest, " ")
	switch verb {
	case "say":
		return scripted.Say(strings.Split(lines, "¦")...)
	case "begin": // a message that is never completed
		return scripted.StartMessage(lines)
	case "think":
		return scripted.Reason(lines)
	case "run":
		return scripted.Run(lines)
	case "escalate":
		return scripted.RunEscalated(lines)
	case "patch":
		return scripted.Patch("*** Begin Patch\n" + lines + "\n*** End Patch")
	case "call": // call [NAMESPACE.]TOOL ARGUMENTS
		namespace, tool, ok := strings.Cut(first, ".")
		if !ok {
			return scripted.CallTool(first, remainder)
		}
		id := fmt.Sprintf("call_%s_%d", tool, len(r.model.Requests()))
		return scripted.Output(
			fmt.Sprintf(
				`{"type":"function_call","call_id":%q,"namespace":%q,"name":%q,"arguments":%s}`,
				id,
				namespace,
				tool,
				encodeJSON(remainder),
			),
		)
	case "event": // event TYPE MEMBERS
		return scripted.Event(first, remainder)
	case "tokens":
		return scripted.Tokens(int64(r.parseInt(first)))
	case "status": // status CODE BODY
		return scripted.Status(r.parseInt(first), remainder)
	case "hold":
		r.pausedResponses = append(r.pausedResponses, make(chan struct{}))
		return scripted.Hold(r.pausedResponses[len(r.pausedResponses)-1])
	case "cut":
		return scripted.Cut()
	}
	r.t.Fatalf("%s: unknown model step %q", r.scenario.path, verb)
	return nil
}

func (r *scenarioRun) parseInt(text string) int {
	parseInt, err := strconv.Atoi(text)
	assert.NoError(r.t, err)
	return parseInt
}
