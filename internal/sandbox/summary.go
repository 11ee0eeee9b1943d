package sandbox

import "strings"

// String says it in a few words.
func (c *Confinement) String() string {
	summary := "full"
	switch {
	case !c.Connections && !c.Files && !c.Processes:
		summary = "none: " + c.Lacking
	case !c.Connections || !c.Files || !c.Processes:
		summary = "partial: " + c.Lacking
	}
	if len(c.Rules) > 0 {
		summary += ", with rules for " + strings.Join(c.Rules, ", ")
	}
	return summary
}
