package mcptest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Tool returns the definition of a tool that takes anything.
func Tool(name string) json.RawMessage {
	return json.RawMessage(encode(Object{"name": name, "inputSchema": Object{"type": "object"}}))
}

func text(content string) Object { return Object{"type": "text", "text": content} }

func (s *server) say(r *request, content string) { s.reply(r, Object{"content": []any{text(content)}}) }

// builtIn returns the tools of every server that is not bare.
func (s *server) builtIn() map[string]func(r *request, args JSON) {
	return map[string]func(*request, JSON){
		"echo": func(r *request, args JSON) {
			s.reply(r, Object{"content": []any{text(string(args))}, "structuredContent": args})
		},
		// count shows which state a call ran on.
		"count": func(r *request, _ JSON) {
			s.mu.Lock()
			s.count++
			count := s.count
			s.mu.Unlock()
			s.say(r, strconv.Itoa(count))
		},
		"pid":  func(r *request, _ JSON) { s.say(r, strconv.Itoa(os.Getpid())) },
		"work": s.work,
		"peek": s.work,
		"big":  func(r *request, args JSON) { s.say(r, strings.Repeat("x", args.Get("bytes").Int())) },
		// raw sends its lines as they are, with the request's id for $ID.
		"raw": func(r *request, args JSON) {
			for _, line := range args.Get("lines").List() {
				r.send(strings.ReplaceAll(line.Text(), "$ID", string(r.ID)))
			}
		},
		"crash": func(*request, JSON) {
			fmt.Fprintln(os.Stderr, "fatal: out of cheese")
			os.Exit(3)
		},
		"ask": s.ask,
		"log": func(r *request, _ JSON) {
			for _, level := range []string{"debug", "error"} {
				r.send(notification("notifications/message", Object{"level": level, "data": "a line of " + level}))
			}
			s.say(r, "logged")
		},
		"flood": func(r *request, args JSON) {
			line := notification("notifications/message", Object{"level": "error", "data": strings.Repeat("x", args.Get("bytes").Int())})
			for range args.Get("count").Int() {
				r.send(line)
			}
			s.note("flooded", "")
			s.say(r, "flooded")
		},
		"stderr": func(r *request, args JSON) {
			fmt.Fprint(os.Stderr, strings.Repeat(os.ExpandEnv(args.Get("text").Text())+"\n", max(args.Get("count").Int(), 1)))
			s.say(r, "printed")
		},
		// add_tool takes a name, or a whole definition, which replaces an earlier one of its name.
		"add_tool": func(r *request, args JSON) {
			s.mu.Lock()
			if definition := args.Get("definition"); definition != nil {
				s.added = append(s.added, json.RawMessage(definition))
			} else {
				s.added = append(s.added, Tool(args.Get("name").Text()))
			}
			s.mu.Unlock()
			s.broadcast("notifications/tools/list_changed", Object{}, "toolsListChanged", "")
			s.say(r, "added")
		},
		"touch": func(r *request, args JSON) {
			s.broadcast("notifications/resources/updated", Object{"uri": args.Get("uri")}, "resourceSubscriptions", args.Get("uri").Text())
			s.say(r, "touched")
		},
		"link": func(r *request, args JSON) {
			s.reply(r, Object{"content": []any{Object{"type": "resource_link", "name": "link", "uri": args.Get("uri")}}})
		},
		"surroundings": func(r *request, _ JSON) {
			dir, _ := os.Getwd()
			s.reply(r, Object{"content": []any{}, "structuredContent": Object{"env": os.Environ(), "dir": dir, "args": os.Args[2:]}})
		},
		"job": s.startTask,
	}
}

func (s *server) tools() (tools []any) {
	for _, name := range slices.Sorted(maps.Keys(s.builtIn())) {
		if !s.Bare {
			tools = append(tools, Object{"name": name, "inputSchema": Object{"type": "object"}, "annotations": Object{"readOnlyHint": name == "peek"}})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	own := slices.Concat(s.Tools, s.added)
	for i, tool := range own {
		replaces := func(later json.RawMessage) bool {
			return JSON(later).Get("name").Text() == JSON(tool).Get("name").Text()
		}
		if !slices.ContainsFunc(own[max(i+1, len(s.Tools)):], replaces) {
			tools = append(tools, tool)
		}
	}
	return tools
}

func (s *server) call(r *request) {
	if r.Params.Get("name").Text() == "try" { // For a script to list.
		s.say(r, fmt.Sprint(try(r.Params.Get("arguments", "what").Text(), r.Params.Get("arguments", "on").Text())))
		return
	}
	name := r.Params.Get("name").Text()
	if tool := s.builtIn()[name]; tool != nil && !s.Bare {
		tool(r, r.Params.Get("arguments"))
		return
	}
	if name == "act" {
		s.act(r, r.Params.Get("arguments"))
		return
	}
	s.say(r, s.Name+" "+name)
}

// act is for a script to list with a definition of its own. It says its "text":
// at once, as a task's result, or after it has asked a stateless client for input.
func (s *server) act(r *request, args JSON) {
	switch {
	case args.Get("via").Text() == "task":
		s.startTask(r, args)
	case args.Get("via").Text() == "input" && r.Params.Get("inputResponses") == nil:
		s.ask(r, args)
	default:
		s.say(r, args.Get("text").Text())
	}
}

// work takes steps of ms each, with progress before each, and then waits for the file "until" to exist.
func (s *server) work(r *request, args JSON) {
	s.note("began", args.Get("tag").Text())
	pause := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-r.ctx.Done():
			s.note("cancelled", args.Get("tag").Text())
			return false
		}
	}
	for step := range max(args.Get("steps").Int(), 1) {
		if token := r.Params.Get("_meta", "progressToken"); token != nil {
			r.send(notification("notifications/progress", Object{"progressToken": token, "progress": step + 1}))
		}
		if !pause(time.Duration(args.Get("ms").Int()) * time.Millisecond) {
			return
		}
	}
	for gate := args.Get("until").Text(); gate != ""; {
		if _, err := os.Stat(gate); err == nil {
			break
		}
		if !pause(5 * time.Millisecond) {
			return
		}
	}
	s.note("ended", args.Get("tag").Text())
	s.say(r, "done "+args.Get("tag").Text())
}

func question(args JSON) Object {
	return Object{"method": cmp.Or(args.Get("method").Text(), "elicitation/create"),
		"params": Object{"message": args.Get("message").Text(), "requestedSchema": Object{"type": "object", "properties": Object{}}}}
}

// ask puts a question to the client in the way of the server's era, whether or not it may, and returns the answer.
func (s *server) ask(r *request, args JSON) {
	if s.Stateless {
		if answer := r.Params.Get("inputResponses", "q"); answer != nil && r.Params.Get("requestState").Text() == "the server's state" {
			s.say(r, "answer "+string(answer))
			return
		}
		s.reply(r, Object{"resultType": "input_required", "inputRequests": Object{"q": question(args)}, "requestState": "the server's state"})
		return
	}
	answer, asking := make(chan *Message, 1), question(args)
	s.mu.Lock()
	s.lastAsk++
	asking["jsonrpc"], asking["id"], s.answers[strconv.Itoa(s.lastAsk)] = "2.0", s.lastAsk, answer
	s.mu.Unlock()
	r.send(encode(asking))
	select {
	case m := <-answer:
		if m.Error != nil {
			s.say(r, "refused "+string(m.Error))
		} else {
			s.say(r, "answer "+string(m.Result))
		}
	case <-r.ctx.Done():
		s.note("cancelled", "ask")
	}
}

// task is done once it has been polled, or has the answer that it wants.
type task struct {
	args   JSON
	status string
}

func (s *server) describe(id int) Object {
	return Object{"taskId": strconv.Itoa(id), "status": s.tasks[id-1].status, "createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z"}
}

func (s *server) startTask(r *request, args JSON) {
	s.mu.Lock()
	s.tasks = append(s.tasks, &task{args, "working"})
	created := s.describe(len(s.tasks))
	s.mu.Unlock()
	switch {
	case s.Stateless && r.Params.Get("_meta", metaPrefix+"clientCapabilities", "extensions", metaPrefix+"tasks") != nil:
		created["resultType"] = "task"
		s.reply(r, created)
	case !s.Stateless && r.Params.Get("task") != nil:
		s.reply(r, Object{"task": created})
	default:
		s.say(r, "ran at once")
	}
}

func (s *server) serveTask(r *request) {
	s.mu.Lock()
	id, _ := strconv.Atoi(r.Params.Get("taskId").Text())
	outcome := Object{"content": []any{text(fmt.Sprintf("%s task %d", s.Name, id))}}
	if id > 0 && s.tasks[id-1].args.Get("text") != nil {
		outcome["content"] = []any{text(s.tasks[id-1].args.Get("text").Text())}
	}
	var result Object
	switch {
	case r.Method == "tasks/list":
		all := []any{}
		for i := range s.tasks {
			all = append(all, s.describe(i+1))
		}
		result = Object{"tasks": all}
	case r.Method == "tasks/result":
		result, outcome["_meta"] = outcome, Object{metaPrefix + "related-task": Object{"taskId": strconv.Itoa(id)}}
	case r.Method == "tasks/get" && s.tasks[id-1].args.Get("ask") != nil && s.tasks[id-1].status == "working":
		result = s.describe(id)
		result["status"], result["inputRequests"] = "input_required", Object{"q": question(nil)}
	default:
		s.tasks[id-1].status = map[bool]string{true: "cancelled", false: "completed"}[r.Method == "tasks/cancel"]
		if result = s.describe(id); s.Stateless {
			result["result"] = outcome
		}
	}
	s.mu.Unlock()
	if r.Method == "tasks/update" {
		s.broadcast("notifications/tasks", maps.Clone(result), "taskIds", strconv.Itoa(id))
	}
	s.reply(r, result)
}
