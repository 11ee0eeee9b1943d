// Package syntax reads Caddyfile options so that every error names its line and the mend.
package syntax

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/dustin/go-humanize"
)

// Many is an argument count without an upper bound.
const Many = 1 << 30

// Option is one line of a block.
type Option struct {
	// Usage shows the arguments, as in "<key> <value>".
	Usage string
	// Least and Most bound the number of arguments.
	Least, Most int
	// Repeats is whether the option may be written more than once.
	Repeats bool
	// Set takes the arguments. Its error is reported with the line and the usage.
	Set func(args []string) error
}

// Options is the options of a block by name.
type Options map[string]Option

// Names returns the options' names in order.
func (o Options) Names() []string { return slices.Sorted(maps.Keys(o)) }

// Block reads the block that follows the current line. other, if not nil, gets
// each line that is not an option.
func (o Options) Block(d *caddyfile.Dispenser, other func() error) error {
	block := d.Val()
	seen := map[string]bool{}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		name := d.Val()
		option, known := o[name]
		var err error
		switch {
		case known && seen[name] && !option.Repeats:
			err = d.Errf("%s is set twice; keep one", name)
		case known:
			seen[name] = true
			err = option.read(d)
		case other != nil:
			err = other()
		default:
			err = Unknown(d, "an option after "+block, o.Names())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o Option) read(d *caddyfile.Dispenser) error {
	name := d.Val()
	args, err := Args(d, name+" "+o.Usage, o.Least, o.Most)
	if err != nil {
		return err
	}
	if err := o.Set(args); err != nil {
		return d.Errf("%s: %w; write: %s %s", name, err, name, o.Usage)
	}
	return NoBlock(d, name+" "+o.Usage)
}

// Args returns the rest of the line, which must have from least to most arguments.
func Args(d *caddyfile.Dispenser, usage string, least, most int) ([]string, error) {
	args := d.RemainingArgs()
	switch {
	case len(args) < least:
		return nil, d.Errf("too few arguments; write: %s", usage)
	case len(args) > most:
		return nil, d.Errf("too many arguments (quote a value that has spaces); write: %s", usage)
	}
	return args, nil
}

// NoBlock refuses a block after the current line.
func NoBlock(d *caddyfile.Dispenser, usage string) error {
	if d.NextBlock(d.Nesting()) {
		return d.Errf("no block belongs here; write: %s", usage)
	}
	return nil
}

// Unknown reports that the current token is not one of known.
func Unknown(d *caddyfile.Dispenser, what string, known []string) error {
	return d.Errf("%q is not %s; use one of: %s", d.Val(), what, strings.Join(slices.Sorted(slices.Values(known)), ", "))
}

// Text is an option that takes one value.
func Text(usage string, into *string) Option {
	return Option{Usage: usage, Least: 1, Most: 1, Set: func(args []string) error {
		*into = args[0]
		return nil
	}}
}

// List is an option whose values add up. valid, if not nil, checks each.
func List(usage string, into *[]string, valid func(string) error) Option {
	return Option{Usage: usage, Least: 1, Most: Many, Repeats: true, Set: func(args []string) error {
		for _, arg := range args {
			if valid != nil {
				if err := valid(arg); err != nil {
					return err
				}
			}
		}
		*into = append(*into, args...)
		return nil
	}}
}

// Pair is an option that adds one key and its value to a map.
func Pair(usage string, into *map[string]string, valid func(key, value string) error) Option {
	return Option{Usage: usage, Least: 2, Most: 2, Repeats: true, Set: func(args []string) error {
		if _, twice := (*into)[args[0]]; twice {
			return valueError{args[0], "is set twice"}
		}
		if *into == nil {
			*into = map[string]string{}
		}
		(*into)[args[0]] = args[1]
		return valid(args[0], args[1])
	}}
}

// Choice is an option that takes one of a few words.
func Choice[Word ~string](into *Word, words ...Word) Option {
	usage := make([]string, len(words))
	for i, word := range words {
		usage[i] = string(word)
	}
	return Option{Usage: strings.Join(usage, "|"), Least: 1, Most: 1, Set: func(args []string) error {
		if *into = Word(args[0]); !slices.Contains(words, *into) {
			return valueError{args[0], "is not a choice"}
		}
		return nil
	}}
}

// Switch is an option that is on or off.
func Switch(into **bool) Option {
	var word string
	option := Choice(&word, "on", "off")
	choose := option.Set
	option.Set = func(args []string) error {
		*into = new(args[0] == "on")
		return choose(args)
	}
	return option
}

// Duration is an option that takes a positive length of time.
func Duration(into *caddy.Duration) Option {
	return Option{Usage: "<duration, such as 30s or 5m>", Least: 1, Most: 1, Set: func(args []string) error {
		duration, err := caddy.ParseDuration(args[0])
		if err != nil || duration <= 0 {
			return valueError{args[0], "is not a positive duration"}
		}
		*into = caddy.Duration(duration)
		return nil
	}}
}

// Size is an option that takes a positive number of bytes.
func Size(into *int) Option {
	return Option{Usage: "<size, such as 32MiB>", Least: 1, Most: 1, Set: func(args []string) error {
		size, err := humanize.ParseBytes(args[0])
		if err != nil || size == 0 {
			return valueError{args[0], "is not a size"}
		}
		*into = int(min(size, math.MaxInt)) //nolint:gosec // Bounded just here.
		return nil
	}}
}

// Flag is an option that is on when it stands alone.
func Flag(into **bool) Option {
	option := Switch(into)
	set := option.Set
	option.Usage, option.Least = "[on|off]", 0
	option.Set = func(args []string) error { return set(append(args, "on")) }
	return option
}

// Line reads the rest of the current line by an option, and then its block by the others.
func (o Options) Line(d *caddyfile.Dispenser, line Option) error {
	d.Next()
	name := d.Val()
	usage := strings.TrimSpace(name + " " + line.Usage)
	if len(o) > 0 {
		usage += " { " + strings.Join(o.Names(), "|") + " ... }, with each option on a line of its own"
	}
	args, err := Args(d, usage, line.Least, line.Most)
	if err != nil {
		return err
	}
	if len(args) > 0 {
		if err := line.Set(args); err != nil {
			return d.Errf("%s: %w; write: %s", name, err, usage)
		}
	}
	if len(o) == 0 {
		return NoBlock(d, usage)
	}
	return o.Block(d, func() error { return Unknown(d, "an option of "+name, o.Names()) })
}

// Optional returns o for a line that may have no arguments.
func (o Option) Optional() Option {
	o.Usage, o.Least = "["+o.Usage+"]", 0
	return o
}

// Counts is an option that takes one or more positive integers, one for each of into.
func Counts(usage string, into ...*int) Option {
	return Option{Usage: usage, Least: 1, Most: len(into), Set: func(args []string) (err error) {
		for i, arg := range args {
			if *into[i], err = strconv.Atoi(arg); err != nil || *into[i] <= 0 {
				return valueError{arg, "is not a positive whole number"}
			}
		}
		return nil
	}}
}

// Checked returns o with valid run once its value is set.
func (o Option) Checked(valid func() error) Option {
	set := o.Set
	o.Set = func(args []string) error {
		if err := set(args); err != nil {
			return err
		}
		return valid()
	}
	return o
}

type valueError struct{ value, fault string }

func (e valueError) Error() string { return strconv.Quote(e.value) + " " + e.fault }

// ModuleNames returns the names of the modules in a namespace.
func ModuleNames(namespace string) []string {
	var names []string
	for _, module := range caddy.GetModules(namespace) {
		names = append(names, module.ID.Name())
	}
	return names
}

// Then returns the error of reading a block or, if there is none, that of checking it as a whole.
func Then(d *caddyfile.Dispenser, err error, check func() error) error {
	if err != nil {
		return err
	}
	if err := check(); err != nil {
		return d.WrapErr(err)
	}
	return nil
}
