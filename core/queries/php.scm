(variable_name (name) @name)
(comment) @comment
[(string) (encapsed_string) (heredoc) (nowdoc) (text)] @string
[(encapsed_string [(variable_name) (member_access_expression) (member_call_expression) (subscript_expression)] @use)
 (heredoc_body [(variable_name) (member_access_expression) (member_call_expression) (subscript_expression)] @use)]
[(function_definition) (method_declaration) (anonymous_function)] @function @closed
(arrow_function) @scope
(declaration_list) @class
(formal_parameters) @declaration @parameters
[(assignment_expression left: [(variable_name) (list_literal)] @assignment)
 (assignment_expression left: (subscript_expression . (variable_name) @assignment))
 (foreach_statement "as" . (_) @assignment) (catch_clause name: (_) @assignment)
 (static_variable_declaration name: (_) @assignment)]
(anonymous_function_use_clause) @nonlocal
(global_declaration) @global
(namespace_use_declaration) @import
[(member_access_expression name: (name) @member) (member_call_expression name: (name) @member)
 (nullsafe_member_access_expression name: (name) @member) (scoped_call_expression name: (name) @member)
 (scoped_property_access_expression name: (_) @member)]
[(property_element name: (_) @field) (method_declaration name: (_) @field @outer)]
(argument name: (_) @keyword)
(array_element_initializer . [(string) (encapsed_string)] @key . "=>")
(arguments) @arguments
(compound_statement [(return_statement) (break_statement) (continue_statement)
                     (expression_statement (throw_expression))] @exit)
