package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageText string

// The charts escape their own text.
var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"chart":  func(c *Chart, sides []string) template.HTML { return template.HTML(c.svg(sides)) },
	"ratios": func(r *Report) template.HTML { return template.HTML(r.ratiosSVG()) },
}).Parse(pageText))

// WriteHTML writes one page that needs no other file and runs no script.
func (r *Report) WriteHTML(w io.Writer) error { return page.Execute(w, r) }
