package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// getToolIndexPattern matches "tools.3", "tools[3]", and Gemini's "tools[0].function_declarations[3]".
var getToolIndexPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\b(?:tools\[\d+\]\.function_declarations|function_declarations|tools)[.\[](\d+)`)
})

// findRejectedTool returns the index of the tool that the error names, or else of the one whose index it states, or -1.
func (r *rejection) findRejectedTool() int {
	tools := r.request.prepared.Tools
	index := slices.IndexFunc(tools, func(tool Tool) bool {
		name := strings.ToLower(joinToolName(tool.Namespace, tool.Name))
		if tool.Namespace != "" {
			return slices.Contains(splitWords(r.text), name)
		}
		// A plain name can be any word, so it must be introduced as a tool's.
		return r.mentions("function '"+name+"'", "tool '"+name+"'", `function "`+name+`"`, `tool "`+name+`"`, "tool `"+name+"`")
	})
	if index < 0 {
		index = findNumber(getToolIndexPattern(), r.text)
	}
	if index >= len(tools) {
		return -1
	}
	return index
}

func isBuiltInTool(tool Tool) bool { return tool.Namespace == "" && services.IsBuiltInTool(tool.Name) }

// proposeForTool never omits the last built-in tool. An error that has named each of the others is about the format
// of all declarations, and a request that succeeds without any tool would leave the model unable to work.
func (r *rejection) proposeForTool() *repairProposal {
	index := r.findRejectedTool()
	if index < 0 {
		return nil
	}
	tools := r.request.prepared.Tools
	tool := tools[index]
	if isBuiltInTool(tool) && !slices.ContainsFunc(slices.Concat(tools[:index], tools[index+1:]), isBuiltInTool) {
		return nil
	}
	name := "`" + sdk.QualifyToolName(tool.Namespace, tool.Name) + "`"
	server, isMcpTool := strings.CutPrefix(tool.Namespace, "mcp__")
	if isMcpTool {
		name = fmt.Sprintf("`%s` of MCP server `%s`", tool.Name, server)
	}
	return &repairProposal{
		repair:  repair{Action: omitTool, ToolDigest: tool.computeDigest()},
		warning: "The provider rejected the tool " + name + ", so the model cannot use it in this thread until its definition changes.",
	}
}

// getSearchToolPattern matches the names of the providers' search tools, but not those of their history items, such as web_search_call.
var getSearchToolPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\bweb[ _]search(?:_preview|_\d+)?\b`)
})

// proposeForWebSearch omits the provider's search tool, which is declared after the functions.
func (r *rejection) proposeForWebSearch() *repairProposal {
	prepared := r.request.prepared
	isNamed := getSearchToolPattern().MatchString(r.text) || findNumber(getToolIndexPattern(), r.text) == len(prepared.Tools)
	if !isNamed || !prepared.IsWebSearchEnabled() {
		return nil
	}
	return &repairProposal{
		repair:  repair{Action: omitTool, ToolDigest: prepared.computeSearchDigest()},
		warning: "The provider rejected web search, so the model cannot use it in this thread until its settings change.",
	}
}

// computeSearchDigest identifies the settings of web search, as [Tool.computeDigest] identifies a function.
func (r *Request) computeSearchDigest() string {
	return Tool{Description: string(r.WebSearch), Parameters: protocol.MustMarshal(r.Search)}.computeDigest()
}
