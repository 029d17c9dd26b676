package loop

import "strings"

const (
	planOpeningTag = "<proposed_plan>"
	planClosingTag = "</proposed_plan>"
)

// planSplitter separates streamed text into prose and the plan between two tags,
// each on a line of its own. It buffers only a partial line that may become a tag.
type planSplitter struct {
	onProse, onPlan func(string)

	buffered  string
	isMidLine bool // part of the current line has been emitted, so it is not a tag
	isInPlan  bool
}

func (s *planSplitter) write(text string) {
	for fragment := range strings.Lines(text) {
		isLineComplete := strings.HasSuffix(fragment, "\n")
		line := s.buffered + fragment
		trimmed := strings.TrimSpace(line)
		s.buffered = ""
		switch {
		case !s.isMidLine && isLineComplete && trimmed == s.getExpectedTag():
			s.isInPlan = !s.isInPlan
		case !s.isMidLine && !isLineComplete && strings.HasPrefix(s.getExpectedTag(), trimmed):
			s.buffered = line
		default:
			s.emitText(line)
			s.isMidLine = !isLineComplete
		}
	}
}

// flush handles the buffered line at the end of the text.
func (s *planSplitter) flush() {
	if s.buffered != "" && strings.TrimSpace(s.buffered) != s.getExpectedTag() {
		s.emitText(s.buffered)
	}
	s.buffered = ""
}

func (s *planSplitter) getExpectedTag() string {
	if s.isInPlan {
		return planClosingTag
	}
	return planOpeningTag
}

func (s *planSplitter) emitText(text string) {
	if s.isInPlan {
		s.onPlan(text)
	} else {
		s.onProse(text)
	}
}

func splitPlan(text string) (prose, plan string) {
	var proseBuilder, planBuilder strings.Builder
	splitter := planSplitter{
		onProse: func(text string) { proseBuilder.WriteString(text) },
		onPlan:  func(text string) { planBuilder.WriteString(text) },
	}
	splitter.write(text)
	splitter.flush()
	return proseBuilder.String(), planBuilder.String()
}
