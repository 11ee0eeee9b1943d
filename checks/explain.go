package checks

import (
	"cmp"
	"context"
	"slices"
)

// Previewer is a check whose CheckMessage counts something or asks someone. For a call
// that will not be made it gets Preview instead, which has no effect. Without
// this role, a check of [PhaseAccounting] is not asked, and its verdict is unknown.
type Previewer interface {
	MessageCheck
	// Preview reports false if only a real call can tell.
	Preview(m *Message) (verdict Verdict, known bool)
}

// Fact is something about a call that a record or an operator may not tell.
type Fact string

// The facts.
const (
	FactArguments   Fact = "the arguments"
	FactAnnotations Fact = "the tool's annotations"
	FactClaims      Fact = "the caller's claims"
	FactGroups      Fact = "the caller's groups"
	FactName        Fact = "the caller's name"
	FactHistory     Fact = "the caller's other conversations"
)

// Blanks is what is not known of a call.
type Blanks struct {
	Facts []Fact
	// Needed is the latest of them that a rule has asked for.
	Needed Fact
}

// Hides reports whether a fact is unknown, and notes that it was asked for. The nil Blanks hides nothing.
func (b *Blanks) Hides(fact Fact) bool {
	hidden := b != nil && slices.Contains(b.Facts, fact)
	if hidden {
		b.Needed = fact
	}
	return hidden
}

// Ruling is what would become of a call.
type Ruling string

// The rulings.
const (
	RulingAllow   Ruling = "allow"
	RulingUnknown Ruling = "unknown"
	RulingHold    Ruling = "hold"
	RulingDeny    Ruling = "deny"
)

// Finding is one check's say on a call that is not made.
type Finding struct {
	Check  string `json:"check,omitempty"`
	Ruling Ruling `json:"verdict"`
	Rule   string `json:"rule,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Finding returns the verdict as one.
func (v Verdict) Finding() Finding {
	f := Finding{Check: v.Check, Ruling: RulingDeny, Rule: v.Rule, Reason: v.Reason + v.Detail}
	switch {
	case v.Action == Held:
		f.Ruling = RulingHold
	case v.Action == Allowed && v.rewritten.Exists():
		f.Ruling, f.Reason = RulingAllow, "with changes"
	case v.Action == Allowed:
		f.Ruling = RulingAllow
	}
	return f
}

// Decisive returns the finding that settles a call: the first denial, or else what leaves it open, or else the first hold.
func Decisive(findings []Finding) Finding {
	for _, ruling := range []Ruling{RulingDeny, RulingUnknown, RulingHold} {
		if i := slices.IndexFunc(findings, func(f Finding) bool { return f.Ruling == ruling }); i >= 0 {
			return findings[i]
		}
	}
	return Finding{Ruling: RulingAllow}
}

// Explain asks each check that is wanted about a call and its definition, even after one has refused.
func (c *Chain) Explain(ctx context.Context, listing *Listing, m *Message, wanted func(Check) bool) (findings []Finding) {
	ordered := slices.DeleteFunc(slices.Clone(c.checks), func(named Named) bool { return !wanted(named.Check) })
	findings = make([]Finding, len(ordered))
	// The rules of access are asked again, so that they see what would be sent after every rewrite.
	for _, again := range []bool{false, true} {
		for i, named := range ordered {
			if !again || named.Check.Phase() == PhaseAccess && findings[i].Ruling == RulingAllow {
				findings[i] = c.explain(ctx, named, listing, m)
			}
		}
	}
	return findings
}

func (c *Chain) explain(ctx context.Context, named Named, listing *Listing, m *Message) Finding {
	verdict, known := Allow().By(named.Name), true
	if check, ok := named.Check.(DefinitionCheck); ok {
		if verdict = c.ask(named.Name, func() Verdict { return check.CheckDefinition(listing) }); verdict.rewritten.Exists() {
			listing.Definition = verdict.rewritten.Value()
		}
	}
	if check, ok := named.Check.(MessageCheck); ok && verdict.Action == Allowed {
		rule := verdict.Rule
		verdict = c.ask(named.Name, func() (v Verdict) {
			if previewer, ok := check.(Previewer); ok {
				v, known = previewer.Preview(m)
			} else if known = check.Phase() < PhaseAccounting; known {
				v = check.CheckMessage(ctx, m)
			}
			return v
		})
		if verdict.Action == Allowed {
			verdict.Rule = cmp.Or(verdict.Rule, rule)
		}
		if verdict.Action == Allowed && verdict.rewritten.Exists() {
			m.Message, m.decoded = m.WithBody(verdict.rewritten), nil
		}
	}
	switch {
	case !known:
		return Finding{Check: named.Name, Ruling: RulingUnknown, Reason: "only a real call can tell"}
	case m.Blanks != nil && m.Blanks.Needed != "":
		defer func() { m.Blanks.Needed = "" }()
		return Finding{Check: named.Name, Ruling: RulingUnknown, Rule: verdict.Rule, Reason: "it depends on " + string(m.Blanks.Needed)}
	}
	return verdict.Finding()
}
