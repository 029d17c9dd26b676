package loop

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"spindle/plugins/turn/history"
	"spindle/plugins/turn/model"
	"spindle/sdk"
	"spindle/sdk/protocol"
)

// These limit the consecutive responses after which the request to the model is repeated.
const (
	maxContinuations = 3 // after the output limit
	maxCorrections   = 2 // after an empty response, or a tool call in text
)

// Notes for the model.
const (
	continueNote = "Your response reached the output limit and was cut off. " +
		"Continue exactly where it stopped, and work in smaller steps."
	rewriteNote = "Your response reached the output limit and was cut off. " +
		"Only your last message is read, so write it again in full, and make it shorter."
	truncatedCallNote = "Your response reached the output limit inside a tool call, so that call was discarded and did not run. " +
		"Do the same work with several smaller calls."
	emptyResponseNote = "Your response had neither a message nor a tool call. " +
		"Continue with the task, or tell the user the result if it is finished."
	textCallNote = "You wrote a tool call as text, so it did not run. Make the call through the tool-calling interface."
)

// response is the outcome of one model request.
type response struct {
	model.Result
	message string       // the text of its last message
	tools   []model.Tool // those that the request declared

	hasDiscardedCall bool // it made a call although the request disabled calls
}

// recoverFromResponse sends another model request if the response was cut by the output limit, was empty,
// or has a tool call in its text. It returns whether another request must follow, or the turn's error.
func (c *conversation) recoverFromResponse(result response, err error) (needsFollowUp bool, _ error) {
	modelErr, isModelErr := errors.AsType[*model.Error](err)
	switch {
	case isModelErr && modelErr.IsOutputLimit:
		if !c.requestCorrection(maxContinuations, c.selectOutputLimitNote(result), "The model's response reached its output limit") {
			return false, err
		}
		return true, nil
	case err != nil, result.NeedsFollowUp:
	case result.message == "":
		return c.recoverFromEmptyResponse()
	case containsTextCall(result.message, result.tools):
		if c.requestCorrection(maxCorrections, textCallNote, "The model wrote a tool call as text") {
			return true, nil
		}
		c.runner.Events.EmitWarning("The model keeps writing its tool calls as text, so they did not run. " +
			"Check that the server's chat template and tool parser suit this model.")
	}
	c.correctionCount = 0
	return result.NeedsFollowUp, err
}

func (c *conversation) recoverFromEmptyResponse() (needsFollowUp bool, err error) {
	if c.requestCorrection(maxCorrections, emptyResponseNote, "The model's response was empty") {
		return true, nil
	}
	if !c.hasMessage {
		return false, &model.Error{Message: "the model returned only empty responses", CodexErrorInfo: protocol.CodexErrorInfoOther}
	}
	c.runner.Events.EmitWarning("The model ended the turn with empty responses, so its work may be unfinished.")
	c.correctionCount = 0
	return false, nil
}

// requestCorrection appends note for the model and warns the user of problem. It returns false if limit has been reached.
func (c *conversation) requestCorrection(limit int, note, problem string) bool {
	if c.correctionCount >= limit {
		return false
	}
	c.correctionCount++
	c.runner.Events.EmitWarning(problem + ", so it is asked to continue.")
	c.appendHistory(history.NewTextMessage(history.RoleDeveloper, note))
	return true
}

func (c *conversation) selectOutputLimitNote(result response) string {
	snapshot := c.runner.Config.Load()
	switch {
	case result.HasTruncatedCall:
		return truncatedCallNote
	case result.message != "" && (!c.isMain || snapshot.IsSubAgent() || snapshot.IsPlanMode() || !protocol.IsNull(snapshot.OutputSchema)):
		return rewriteNote
	default:
		return continueNote
	}
}

// getTextCallPattern matches the start of a tool call in the formats of common chat templates, and captures the tool's name.
var getTextCallPattern = sync.OnceValue(func() *regexp.Regexp {
	const jsonName = `\[?\s*\{\s*"name"\s*:\s*"`
	introductions := []string{
		`<tool_call>\s*(?:<function=|` + jsonName + `)?`, // Qwen, Hermes, GLM
		`<function=`,                             // Llama
		`\[TOOL_CALLS\]\s*(?:` + jsonName + `)?`, // Mistral
		`<invoke name="`,                         // Claude, MiniMax
		`<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?`, // DeepSeek
	}
	return regexp.MustCompile(`(?:` + strings.Join(introductions, "|") + `)([\w-]+)`)
})

// containsTextCall reports whether message calls one of tools outside of Markdown code, where it would be an example.
func containsTextCall(message string, tools []model.Tool) bool {
	isDeclared := func(name string) bool {
		return slices.ContainsFunc(tools, func(tool model.Tool) bool { return name == sdk.QualifyToolName(tool.Namespace, tool.Name) })
	}
	object := protocol.Raw(strings.TrimSpace(message))
	if object.Kind() == '{' && object.IsValid() {
		hasArguments := protocol.Member(object, "arguments") != nil || protocol.Member(object, "parameters") != nil
		return hasArguments && isDeclared(model.GetStringMember(object, "name"))
	}
	if !strings.ContainsAny(message, "<[") {
		return false
	}
	for i, segment := range strings.Split(message, "`") { // a fence has an odd number of backticks too
		groups := getTextCallPattern().FindStringSubmatch(segment)
		if i%2 == 0 && groups != nil && isDeclared(groups[1]) {
			return true
		}
	}
	return false
}
