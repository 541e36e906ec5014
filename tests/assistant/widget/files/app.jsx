import { StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { Assistant } from "./Assistant.jsx";

function App() {
  const [results, setResults] = useState([]);
  const [event, setEvent] = useState("spring");
  const onResult = ({ detail }) => setResults((earlier) => [...earlier, detail.name]);
  return (
    <>
      <input aria-label="Event" value={event} onChange={({ target }) => setEvent(target.value)} />
      <output>{results.join(" ")}</output>
      <Assistant {...window.settings} event={event} onResult={onResult} />
    </>
  );
}

createRoot(document.body).render(<StrictMode><App /></StrictMode>);
