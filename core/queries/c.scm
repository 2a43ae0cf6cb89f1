[(identifier) (type_identifier)] @name
(comment) @comment
[(string_literal) (char_literal) (system_lib_string)] @string
(preproc_arg) @tokens
[(function_definition) (preproc_function_def)] @function
(field_declaration_list) @class
[(compound_statement) (for_statement)] @scope
; The parameters of a prototype are visible nowhere else.
[(declaration (function_declarator (parameter_list) @scope))
 (declaration (_ (function_declarator (parameter_list) @scope)))
 (field_declaration (function_declarator (parameter_list) @scope))
 (type_definition (function_declarator (parameter_list) @scope))]
(declaration declarator: (_) @declaration)
(compound_statement (declaration type: (_) @after declarator: (_) @declaration))
[(parameter_declaration declarator: (_) @declaration) (type_definition declarator: (_) @declaration)
 (enumerator name: (_) @declaration) (preproc_def name: (_) @declaration)]
(preproc_params) @declaration
(preproc_function_def name: (_) @declaration @outer)
(function_definition declarator: [(function_declarator declarator: (identifier) @declaration @outer)
                                  (_ (function_declarator declarator: (identifier) @declaration @outer))])
[(init_declarator value: (_) @use) (array_declarator size: (_) @use)]
(parameter_list) @use @parameters
(field_identifier) @member
(field_declaration declarator: [(field_identifier) @field (_ (field_identifier) @field)])
[(struct_specifier name: (_) @word) (union_specifier name: (_) @word) (enum_specifier name: (_) @word)]
(preproc_include) @import
(argument_list) @arguments
(compound_statement [(return_statement) (break_statement) (continue_statement) (goto_statement)] @exit)
(case_statement [(return_statement) (break_statement) (continue_statement) (goto_statement)] @exit)
