(identifier) @name
(comment) @comment
(string) @string
[(function_declaration) (function_definition)] @function
[(for_statement) (repeat_statement)] @scope
; The condition after `until` sees the variables of the loop's body.
[(do_statement (block) @scope) (if_statement (block) @scope) (elseif_statement (block) @scope)
 (else_statement (block) @scope) (while_statement (block) @scope)]
(function_declaration name: (_) @outer)
(function_declaration "local" name: (_) @declaration @shadow @after)
(parameters) @declaration @parameters
(variable_declaration [(variable_list) @declaration @shadow
                       (assignment_statement (variable_list) @declaration @shadow)]) @after
(for_numeric_clause name: (_) @declaration) @after
(for_generic_clause (variable_list) @declaration) @after
[(dot_index_expression field: (_) @member) (method_index_expression method: (_) @member)]
(field name: (identifier) @key)
(field "[" name: (_) @use)
[(attribute) (goto_statement) (label_statement)] @word
(arguments) @arguments
(block [(return_statement) (break_statement)] @exit)
