# Turns .cases files into C++ sources. The script `run` describes the format.

function die(why) {
    print why > "/dev/stderr"
    died = 1
    exit 1
}

function write(file, text) {
    printf "%s", text >> file
    close(file)
}

function body(statements) {
    return "void " name "_case() {\n" common part["given"] statements "}\n"
}

function finish_case() {
    if (name == "") return
    if (part["wrong"] == "" || part["right"] == "" || says == "") die(name " needs wrong, right and says")
    if (selection == "" || name in wanted || group in wanted) {
        found[name] = found[group] = 1
        write(folder "/cases/" name ".cpp", body(part["wrong"]))
        write(folder "/cases/" name ".says", says)
        write(folder "/twins.cpp", body(part["right"]))
    }
    name = says = ""
    split("", part)
}

function stem(path) {
    sub(/.*\//, "", path)
    sub(/\.cases$/, "", path)
    return path
}

BEGIN { for (i = split(selection, words); i > 0; --i) wanted[stem(words[i])] = 1 }

FNR == 1 { finish_case(); group = stem(FILENAME); common = "" }

/^(#|$)/ { next }

{
    place = FILENAME ":" FNR
    key = text = $0
    sub(/:.*/, "", key)
    sub(/^[a-z]+: */, "", text)
    statement = "#line " FNR " \"" FILENAME "\"\n" text "\n"

    if (key == "case") {
        finish_case()
        if (seen[text]++) die(place ": a second case named " text)
        name = text
    } else if (name == "" && key == "given") {
        common = common statement
    } else if (name != "" && key == "says") {
        says = says text "\n"
    } else if (name != "" && key ~ /^(given|wrong|right)$/) {
        part[key] = part[key] statement
    } else {
        die(place ": expected given or case, and then given, wrong, right or says")
    }
}

END {
    if (died) exit 1
    finish_case()
    for (word in wanted) if (!(word in found)) die("no file or case is named " word)
}
