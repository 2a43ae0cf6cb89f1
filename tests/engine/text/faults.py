"""Inputs on which a model's likeliest answer does not fit the file. `│` is the cursor."""

from midspan.core.completion import Request

JS, TS, SH, MD = "javascript", "typescript", "shellscript", "markdown"
AUTHOR = '"""Tools."""\n\n__version__ = "1.0"\n__author__ = "│"\n'
API_KEY = 'const config = {\n  apiKey: "│",\n};\n'
FIELDS = "class Point {\n  private int x;\n  │\n  private String label;\n  private int y;\n}\n"
IMPORTS = "import json\nimport │\nimport os\nimport sys\n"
PACKAGE = '{\n  "name": "shop",\n  │\n  "private": true,\n  "version": "1.0.0"\n}\n'
LOOP = 'for f in *.log; do\n  gzip "$f"\n  │\ndone\n'
CONDITION = 'if [ -f "$1" ]; then\n  cat "$1"\n  │\nfi\n'
EQUATION = "\\begin{equation}\n  E = mc^2\n  │\n\\end{equation}\n"
BOLD = "This step is **│** and cannot be skipped.\n"
TABLE = "| Name | Type | Default |\n|---|---|---|\n| port | int | 80 |\n| host | │ | none |\n"
DAYS = '[\n  "Monday",\n  "Tuesday",\n  "Wed│\n]\n'
MAIN = 'def main():\n    print("hi")\n\n\nif __name__ == "__main__":\n    main()\n│'
PAGE = "<html>\n<body>\n<p>Hi</p>\n</body>\n</html>\n│"
TABS = "int a(int n) {\n\tint m = n;\n\treturn m;\n}\n\nint b(int *xs, int n) {\n  │\n}\n"


def request_at(source, language, trigger):
    prefix, _, suffix = source.partition("│")
    return Request(prefix, suffix, language, trigger)
