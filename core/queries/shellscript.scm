(variable_name) @name
(comment) @comment
[(string) (raw_string) (ansi_c_string) (heredoc_body) (word)] @string
[(simple_expansion) (expansion) (command_substitution) (arithmetic_expansion)] @use
(function_definition) @function
[(command_name (word) @word) (function_definition name: (_) @word)]
(program (variable_assignment name: (variable_name) @assignment))
(declaration_command ["local" "declare" "typeset"]
  [(variable_name) @declaration (variable_assignment name: (_) @declaration)]) @after
(compound_statement (command name: (_) @word (#any-of? @word "return" "exit")) @exit)
