package model

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"spindle/plugins/turn/history"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// repairProposal is a repair that has no position in the history yet.
type repairProposal struct {
	repair  repair
	indexes []int  // of the history items that it applies to
	warning string // for the user
	cause   string // the provider's message, which may contain a credential
}

// toRepair returns the repair for the given index in the history.
func (p *repairProposal) toRepair(index int) repair {
	result := p.repair
	for _, itemIndex := range p.indexes {
		result.Offsets = append(result.Offsets, index-itemIndex)
	}
	return result
}

// rejection is a request and the error with which the provider has rejected it. Each propose
// method returns nil unless its repair changes the request, so that repairing terminates.
type rejection struct {
	request *encodedRequest
	repairs repairList    // those that the request had
	items   []EncodedItem // items[i] is the encoding of the input item i
	text    string        // the error's code, parameter and message, in lower case
}

// proposeRepair returns the change of request that is most likely to avoid failure, or nil if there is none.
func proposeRepair(failure *Failure, request *encodedRequest, repairs repairList) *repairProposal {
	cause, prepared := failure.cause, request.prepared
	if cause == nil {
		return nil
	}
	r := &rejection{
		request: request, repairs: repairs, items: prepared.Cache.encodeItems(prepared.codec, prepared.Target, prepared.Input),
		text: strings.ToLower(cause.code + " " + cause.param + " " + cause.message),
	}
	var proposal *repairProposal
	switch {
	case cause.status == http.StatusRequestEntityTooLarge && failure.Info == protocol.CodexErrorInfoContextWindowExceeded:
		proposal = r.proposeForSize()
	case cause.classifyError() != "", failure.Info == protocol.CodexErrorInfoContextWindowExceeded:
	case cause.status == http.StatusInternalServerError: // llama-server's status for an image that it cannot use
		proposal = r.proposeForImages(nil)
	case cause.isInvalidRequest() && slices.Contains(rejectionStatuses[:], cause.status):
		proposal = r.proposeForContent()
	}
	if proposal != nil {
		proposal.cause = cmp.Or(cause.message, failure.Message)
	}
	return proposal
}

// rejectionStatuses are those with which servers reject the content of a request. An error event may have none.
var rejectionStatuses = [...]int{0, http.StatusBadRequest, http.StatusNotFound, http.StatusUnprocessableEntity}

// proposeForContent tests the specific evidence first, since the name of a tool or a quoted text may contain any keyword.
func (r *rejection) proposeForContent() *repairProposal {
	namedItems := r.findNamedItems()
	if len(namedItems) > 0 {
		return cmp.Or(r.proposeRules(), r.proposeForImages(namedItems), r.proposeForReasoning(namedItems),
			r.proposeForItems(namedItems, rejectedItemWarning))
	}
	return cmp.Or(
		r.proposeRules(), r.proposeToolLimit(), r.proposeForTool(), r.proposeForWebSearch(), r.proposeForImages(nil),
		r.proposeForReasoning(nil), r.proposeForSummary(), r.proposeForUnansweredItems(),
	)
}

func (r *rejection) mentions(keywords ...string) bool {
	return slices.ContainsFunc(keywords, func(keyword string) bool { return containsInOrder(r.text, keyword) })
}

// selectItems returns the indexes of the items that the request contained and that satisfy matches.
func (r *rejection) selectItems(matches func(index int) bool) (indexes []int) {
	for i := range r.items {
		if r.items[i].Kind != KindOmitted && matches(i) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (r *rejection) parseItem(index int) history.Item {
	return history.ParseItem(r.request.prepared.Input[index])
}

// findAnswerEnd returns the index that follows the model's last item. The provider has accepted the items before it.
func (r *rejection) findAnswerEnd() int {
	end := len(r.items)
	for end > 0 && !r.items[end-1].Kind.IsFromModel() {
		end--
	}
	return end
}

// chatRuleErrors are the errors that reveal a rule of a Chat Completions endpoint behind a gateway. "*" matches any text.
var chatRuleErrors = [...]struct {
	texts []string
	rules Rules
	key   string // the setting in [model_providers.ID.profile]
}{
	{[]string{"tools*reasoning_effort", "reasoning_effort*tools"}, Rules{NoEffortWithTools: true}, "no_effort_with_tools = true"},
	{[]string{"role 'user' after role 'tool'"}, Rules{AssistantAfterTool: true}, "assistant_after_tool = true"},
	{[]string{"tool call id*length of 9"}, Rules{CallIDs: CallIDsAlphanumeric9}, `call_ids = "alphanumeric9"`},
	{[]string{"stream_options"}, Rules{NoStreamOptions: true}, "no_stream_options = true"},
	{[]string{"missing*thought_signature"}, Rules{CallSignatures: true}, "call_signatures = true"},
	{
		[]string{"reasoning_content*must be passed back", "reasoning_content*is missing", "missing*reasoning_content"},
		Rules{ReasoningReplay: ReplayRequired}, `reasoning_replay = "required"`,
	},
	{
		[]string{"reasoning_content*unsupported", "reasoning_content*not permitted"},
		Rules{ReasoningReplay: ReplayNone}, `reasoning_replay = "none"`,
	},
}

func (r *rejection) proposeRules() *repairProposal {
	if r.request.provider.WireAPI != services.WireChat {
		return nil
	}
	for _, row := range chatRuleErrors {
		if r.mentions(row.texts...) {
			return r.newRulesProposal(row.rules, row.key)
		}
	}
	return nil
}

func (r *rejection) newRulesProposal(rules Rules, key string) *repairProposal {
	current := r.request.prepared.Target.Rules
	if current.Merge(rules) == current {
		return nil
	}
	const format = "The provider rejected the request's format, so this thread now uses `%s`. " +
		"Add that to [model_providers.%s.profile] to use it in every thread."
	return &repairProposal{repair: repair{Action: applyRules, Rules: rules}, warning: fmt.Sprintf(format, key, r.request.provider.ID)}
}

var getToolLimitPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`'tools'.*(?:array with maximum length|maximum number of items is) (\d+)`)
})

func (r *rejection) proposeToolLimit() *repairProposal {
	limit := findNumber(getToolLimitPattern(), r.text)
	if limit <= 0 || limit >= len(r.request.prepared.Tools) {
		return nil
	}
	return r.newRulesProposal(Rules{MaxTools: limit}, fmt.Sprint("max_tools = ", limit))
}

// findNumber returns the number that the only group of pattern matches in text, or -1.
func findNumber(pattern *regexp.Regexp, text string) int {
	groups := pattern.FindStringSubmatch(text)
	if groups == nil {
		return -1
	}
	number, err := strconv.Atoi(groups[1])
	if err != nil {
		return -1
	}
	return number
}

// splitWords returns the sequences of the characters that tool names and ids consist of.
func splitWords(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return !sdk.HasOnlyToolNameRunes(string(r)) })
}

// proposeForImages omits as few images as the error allows: those of namedItems, or else the new ones, or else all.
func (r *rejection) proposeForImages(namedItems []int) *repairProposal {
	mentionsImage, mentionsFile := r.mentions("image", "multimodal", "multi-modal"), r.mentions("file")
	indexes := r.selectItems(func(i int) bool {
		isMentioned := r.items[i].hasImage && mentionsImage || r.items[i].hasFile && (mentionsImage || mentionsFile)
		return isMentioned && (namedItems == nil || slices.Contains(namedItems, i))
	})
	newIndex, _ := slices.BinarySearch(indexes, r.findAnswerEnd())
	if newIndex < len(indexes) {
		indexes = indexes[newIndex:]
	}
	return newItemProposal(omitImages, indexes, "The provider rejected an image, so the model gets a note instead of it.")
}

// proposeForSize omits the images that the model has already seen, or else the new ones. Images have many bytes for each token.
func (r *rejection) proposeForSize() *repairProposal {
	indexes := r.selectItems(func(i int) bool { return r.items[i].hasImage })
	newIndex, _ := slices.BinarySearch(indexes, r.findAnswerEnd())
	if newIndex > 0 {
		indexes = indexes[:newIndex]
	}
	return newItemProposal(omitImages, indexes, "The request was too large for the provider, so the model gets notes instead of images.")
}

func newItemProposal(action repairAction, indexes []int, warning string) *repairProposal {
	if len(indexes) == 0 {
		return nil
	}
	return &repairProposal{repair: repair{Action: action}, indexes: indexes, warning: warning}
}

// proposeForReasoning omits all reasoning, since each item may be bound to the ones before it.
func (r *rejection) proposeForReasoning(namedItems []int) *repairProposal {
	isNamed := slices.ContainsFunc(namedItems, func(i int) bool { return r.items[i].Kind == KindReasoning })
	isMentioned := r.mentions("signature", "encrypted", "thinking` block", "reasoning_content", "reasoning_details", "'reasoning' item")
	if !isNamed && !isMentioned || r.mentions("must be passed back") {
		return nil
	}
	indexes := r.selectItems(func(i int) bool {
		if !r.items[i].Kind.IsFromModel() || r.repairs.covers(omitReasoning, i) {
			return false
		}
		return r.items[i].Kind == KindReasoning || r.mentions("'reasoning' item") || r.parseItem(i).ProviderData != nil
	})
	if len(indexes) == 0 {
		return nil
	}
	const warning = "The provider rejected the model's earlier reasoning, so the model continues without it."
	return &repairProposal{repair: repair{Action: omitReasoning}, warning: warning}
}

const rejectedItemWarning = "The provider rejected an item of this thread's history, so the model continues without it."

func (r *rejection) proposeForSummary() *repairProposal {
	indexes := r.selectItems(func(i int) bool { return r.items[i].isEncryptedSummary && r.mentions("encrypted") })
	return newItemProposal(omitItems, indexes, rejectedItemWarning)
}

// findLatestPrompt returns the index of the last user message, or -1.
func (r *rejection) findLatestPrompt() int {
	for i, item := range slices.Backward(r.items) {
		if item.Kind == KindUserMessage && !item.isEncryptedSummary && !r.parseItem(i).IsSection() {
			return i
		}
	}
	return -1
}

// proposeForItems omits neither a context section nor the latest prompt: without them, the model would do other work than it was given.
func (r *rejection) proposeForItems(indexes []int, warning string) *repairProposal {
	latestPrompt := r.findLatestPrompt()
	indexes = slices.DeleteFunc(slices.Clone(indexes), func(i int) bool {
		return i == latestPrompt || r.repairs.covers(omitItems, i) || r.parseItem(i).IsSection()
	})
	return newItemProposal(omitItems, indexes, warning)
}

// proposeForUnansweredItems is for an error that names no cause. It omits what lies between the model's
// last item and the latest prompt: injected items, and the prompt or the tool outputs of a turn that failed.
func (r *rejection) proposeForUnansweredItems() *repairProposal {
	var indexes []int
	answerEnd := r.findAnswerEnd()
	for i := r.findLatestPrompt() - 1; i >= answerEnd; i-- {
		if r.items[i].isEncryptedSummary || r.parseItem(i).Kind == history.KindSummary {
			break
		}
		if r.items[i].Kind != KindOmitted {
			indexes = append(indexes, i)
		}
	}
	return r.proposeForItems(indexes, "The request succeeded only without earlier input that the provider has never accepted, "+
		"so the model continues without it.")
}
